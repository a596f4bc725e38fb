"""The XLA programs that a profile carries."""

from xfleet.hlo._map import HloProtoMap, Module, UnknownModuleError
from xfleet.hlo._text import hlo_text

__all__ = ["HloProtoMap", "Module", "UnknownModuleError", "hlo_text"]
