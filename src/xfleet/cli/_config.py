"""A file of settings, each of which means what it would as a flag."""

from xfleet import UsageError
from xfleet.typed_files import load_text_tree

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def read_config(path: str) -> dict[str, list[str]]:
    """Each setting's values: none if it is left empty, several if it is a list."""
    settings = {}
    for name, value in load_text_tree(path).items():
        values = value if isinstance(value, list) else [value]
        if any(isinstance(each, list | dict) for each in values):
            raise UsageError(f"{path}: {name} must be a value or a list; settings do not nest")
        settings[name] = [str(each) for each in values if each is not None]
    return settings


def as_boolean(values: list[str], where: str) -> bool:
    if len(values) > 1 or values[0].lower() not in _BOOLEANS:
        raise UsageError(f"{where} must be true or false, not {', '.join(values)}")
    return _BOOLEANS[values[0].lower()]
