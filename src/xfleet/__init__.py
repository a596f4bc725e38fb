"""Apache Beam pipelines for fleets of JAX, TensorFlow and PyTorch profiles.

The public API is what each package lists in `__all__`. Whatever else its `__init__` imports is
for xfleet's other packages, and may change.
"""

from xfleet._errors import (
    BadInputError,
    StorageError,
    UnclearError,
    UsageError,
    XfleetError,
    explain_bug,
)

__all__ = ["BadInputError", "StorageError", "UsageError", "XfleetError"]
