"""Reads a YAML file of settings as text, so that each value means what it would as a flag.

YAML's own types would make text of `1e6`, and the number 620 of the step range `10:20`.
"""

from typing import TYPE_CHECKING

from xfleet import _limits
from xfleet._errors import UsageError

if TYPE_CHECKING:
    import yaml

_NULL = ("", "~", "null")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def read_config(path: str) -> dict[str, list[str]]:
    """Each setting's values: none if it is left empty, several if it is a list."""
    import yaml

    try:
        with open(path, "rb") as file:
            data = file.read(_limits.CONFIG_BYTES + 1)
        if len(data) > _limits.CONFIG_BYTES:
            raise UsageError(f"{path} is over 1 MiB, the limit for a config file")
        root = yaml.compose(data, yaml.BaseLoader)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply") from None
    except yaml.reader.ReaderError as error:
        raise UsageError(f"{path} is not UTF-8 text: see byte {error.position}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise UsageError(f"{path}, line {line}: not valid YAML: {error.problem}") from None
    if root is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise UsageError(f"{path} must hold lines like `name: value`, with a space after the colon")

    settings: dict[str, list[str]] = {}
    for key, value in root.value:
        where = f"{path}, line {key.start_mark.line + 1}"
        name = _text(key, where)
        if name in settings:
            raise UsageError(f"{where}: {name} is set twice")
        items = value.value if isinstance(value, yaml.SequenceNode) else [value]
        texts = [(_text(item, f"{where}: {name}"), item.style) for item in items]
        settings[name] = [text for text, quoted in texts if quoted or text.lower() not in _NULL]
    return settings


def _text(node: "yaml.Node", where: str) -> str:
    if not isinstance(node.value, str):
        raise UsageError(f"{where}: expected a value or a list of values; settings do not nest")
    if node.value.startswith(("“", "\N{LEFT SINGLE QUOTATION MARK}")):
        raise UsageError(f"{where}: {node.value} has curly quotes; use straight ones")
    return node.value.strip()


def as_boolean(values: list[str], where: str) -> bool:
    if len(values) > 1 or values[0].lower() not in _BOOLEANS:
        raise UsageError(f"{where} must be true or false, not {', '.join(values)}")
    return _BOOLEANS[values[0].lower()]
