"""The `xfleet` command. Its modules import nothing heavy until a command runs."""

from xfleet.cli._main import main

__all__ = ["main"]
