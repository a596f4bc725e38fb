"""Reads a YAML or JSON file that a person wrote, with every value left as text.

YAML's own types would make text of `1e6`, and the number 620 of the step range `10:20`.
"""

import difflib
import json
from collections.abc import Collection
from typing import Any

from xfleet import UsageError, limits

_NULL = ("", "~", "null")
_DEEPEST = 8


def load_text_tree(path: str) -> dict[str, Any]:
    """Mappings and lists of text. An empty value is None."""
    import yaml

    def plain(node: yaml.Node, depth: int) -> Any:
        where = f"{path}, line {node.start_mark.line + 1}"
        if depth > _DEEPEST or (next(budget, None) is None):  # Aliases can loop, or multiply.
            raise RecursionError
        if isinstance(node, yaml.SequenceNode):
            return [plain(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            mapping = {}
            for key, value in node.value:
                if (name := str(plain(key, depth + 1))) in mapping:
                    raise UsageError(f"{path}, line {key.start_mark.line + 1}: {name} is set twice")
                mapping[name] = plain(value, depth + 1)
            return mapping
        if node.value.startswith(("“", "\N{LEFT SINGLE QUOTATION MARK}")):
            raise UsageError(f"{where}: {node.value} has curly quotes; use straight ones")
        is_null = not getattr(node, "style", None) and node.value.lower() in _NULL
        return None if is_null else node.value.strip()

    budget = iter(range(limits.CONFIG_BYTES))
    try:
        with open(path, "rb") as file:
            data = file.read(limits.CONFIG_BYTES + 1)
        if len(data) > limits.CONFIG_BYTES:
            raise UsageError(f"{path} is over 1 MiB, the limit for a config file")
        if path.endswith(".json"):
            tree = json.loads(data, parse_int=str, parse_float=str)
        else:
            root = yaml.compose(data, yaml.BaseLoader)
            tree = plain(root, 0) if root else None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply") from None
    except (yaml.reader.ReaderError, UnicodeDecodeError):
        raise UsageError(f"{path} is not UTF-8 text") from None
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise UsageError(f"{path}, line {line}: not valid YAML: {error.problem}") from None
    if not isinstance(tree, dict | None):
        raise UsageError(f"{path} must hold lines like `name: value`, with a space after the colon")
    return tree or {}


def suggestion(word: str, *vocabularies: Collection[str]) -> str:
    """The end of a message about a misspelt word. Earlier vocabularies are preferred."""
    for cutoff in (0.8, 0.6):
        for vocabulary in vocabularies:
            if close := difflib.get_close_matches(word.lower(), vocabulary, 1, cutoff):
                return f"; did you mean {close[0]}?"
    return ""
