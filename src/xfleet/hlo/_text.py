"""HLO as text, which takes XLA's own printer."""

from xfleet import BadInputError, XfleetError
from xfleet.protos.hlo_pb2 import HloProto


def hlo_text(data: bytes) -> str:
    """Prints a module as HLO text. Needs the `hlo` extra.

    Args:
        data: A serialized HloProto, such as `Module.data`.

    Returns:
        The text.

    Raises:
        XfleetError: jaxlib is not installed.
        BadInputError: The installed jaxlib cannot print the module.
    """
    try:
        from jaxlib import xla_client
    except ImportError:
        raise XfleetError("HLO text needs jaxlib: install xfleet's `hlo` extra") from None
    module = HloProto.FromString(data).hlo_module.SerializeToString()
    try:
        return str(xla_client.XlaComputation(module).as_hlo_text())
    except RuntimeError as error:
        raise BadInputError(f"this jaxlib cannot print the module: {error}") from None
