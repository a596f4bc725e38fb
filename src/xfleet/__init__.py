"""Apache Beam pipelines for fleets of TensorFlow and JAX profiles.

The public API is what each package without a leading underscore lists in `__all__`.
"""

from xfleet._errors import BadInputError, StorageError, UsageError, XfleetError

__all__ = ["BadInputError", "StorageError", "UsageError", "XfleetError"]
