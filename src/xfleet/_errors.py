"""The failures that xfleet expects, each with a message fit to show a user."""


class XfleetError(Exception):
    """The base of every error that xfleet raises on purpose."""


class UsageError(XfleetError, ValueError):
    """A setting is wrong."""


class BadInputError(XfleetError, ValueError):
    """One input cannot be read, and trying again will not help."""


class StorageError(XfleetError):
    """A disk or bucket kept failing. This says nothing about the file being read."""
