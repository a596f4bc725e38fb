"""Writes docs/api.md from `__all__`, signatures and docstrings. A test checks that it is current.

It reads the source, since field docstrings do not exist at run time, and since defaults and
annotations read best as they were written.
"""

import ast
import importlib
import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

import xfleet

PAGE = Path(__file__).parents[1] / "docs/api.md"
OPENING = """\
# API reference

Every public function, class and transform, by package. Anything else may change.
[Library](library.md) is a guide with examples. `make docs` writes this page from the docstrings.
"""
LINE_LENGTH = 100
_SECTION = re.compile(r"^(Args|Attributes|Input|Output|Returns|Yields|Raises):\n", re.MULTILINE)
_LISTS = {"Args": "Argument", "Attributes": "Attribute", "Raises": "Raises"}


@dataclass
class Docstring:
    """A Google-style docstring, split into its description and its sections."""

    description: str
    sections: dict[str, str]

    @classmethod
    def parse(cls, text: str | None) -> "Docstring":
        description, *rest = _SECTION.split(text or "")
        bodies = (textwrap.dedent(body).strip() for body in rest[1::2])
        return cls(description.strip(), dict(zip(rest[::2], bodies, strict=True)))

    def items(self, section: str) -> dict[str, str]:
        """The `name: text` entries of a section such as Args."""
        entries = re.split(r"\n(?=\S)", self.sections.get(section, ""))
        pairs = (entry.partition(":") for entry in entries if entry)
        return {name: _one_line(text) for name, _, text in pairs}


@dataclass
class Field:
    """A field or a property."""

    name: str
    type: str
    default: str | None
    meaning: str


@dataclass
class Entry:
    """A function, method or class. A class's parameters are those of its own `__init__`."""

    name: str
    docstring: Docstring
    signature: str
    parameters: list[str] = field(default_factory=list)
    returns: str | None = None
    fields: list[Field] = field(default_factory=list)
    methods: list["Entry"] = field(default_factory=list)


def public_packages() -> list[ModuleType]:
    found = pkgutil.iter_modules(xfleet.__path__, "xfleet.")
    packages = [xfleet, *(importlib.import_module(each.name) for each in found if each.ispkg)]
    return [package for package in packages if getattr(package, "__all__", None)]


def entry_of(value: Any) -> Entry:
    return _class_entry(value) if inspect.isclass(value) else _function_entry(_definition(value))


def page() -> str:
    blocks, homes = [OPENING.rstrip()], {}
    for package in public_packages():
        blocks += [f"## {package.__name__}", (package.__doc__ or "").partition("\n")[0]]
        values = {name: getattr(package, name) for name in sorted(package.__all__, key=str.lower)}
        for name in (name for name, value in values.items() if value in homes):
            blocks.append(
                f"It also exports [`{name}`](#{name.lower()}), of `{homes[values[name]]}`."
            )
        for value in (value for value in values.values() if value not in homes):
            homes[value] = package.__name__
            blocks += _render(entry_of(value), "###")
    return "\n\n".join(filter(None, blocks)) + "\n"


def _definition(value: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def _function_entry(node: ast.FunctionDef, owner: str = "") -> Entry:
    arguments = node.args
    if owner and not _has_decorator(node, "staticmethod"):
        del (arguments.posonlyargs or arguments.args)[0]
    name = owner if node.name == "__init__" else ".".join(filter(None, [owner, node.name]))
    returns = _annotation(node.returns) if node.name != "__init__" else None
    written, parameters = [], []
    for prefix, argument, default in _parameters(arguments):
        if argument is None:
            written.append(prefix)
            continue
        parameters.append(prefix + argument.arg)
        annotation = f": {_annotation(argument.annotation)}" if argument.annotation else ""
        written.append(parameters[-1] + annotation + (f" = {_code(default)}" if default else ""))
    docstring = Docstring.parse(ast.get_docstring(node))
    return Entry(name, docstring, _signature(name, written, returns), parameters, returns)


def _parameters(arguments: ast.arguments) -> Iterator[tuple[str, ast.arg | None, ast.expr | None]]:
    """Each with its stars and its default. The bare `*` has no parameter."""
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    yield from (("", *pair) for pair in zip(positional, defaults, strict=True))
    if arguments.vararg or arguments.kwonlyargs:
        yield "*", arguments.vararg, None
    yield from (("", *p) for p in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True))
    if arguments.kwarg:
        yield "**", arguments.kwarg, None


def _class_entry(cls: type) -> Entry:
    own = _definition(cls)
    entry = Entry(cls.__name__, Docstring.parse(ast.get_docstring(own)), "")
    if issubclass(cls, Exception):
        entry.signature = f"class {cls.__name__}({', '.join(map(_code, own.bases))})"
    is_transform = any(base.__name__ == "PTransform" for base in cls.__mro__)
    if is_transform:
        entry.signature = f"{cls.__name__}()"
    inherited = [_definition(c) for c in cls.__mro__[:0:-1] if c.__module__.startswith("xfleet.")]
    members = [member for definition in [*inherited, own] for member in [*definition.body, None]]
    for member, following in pairwise(members):
        if isinstance(member, ast.AnnAssign) and not _code(member.target).startswith("_"):
            entry.fields.append(_field(member, following))
        elif not isinstance(member, ast.FunctionDef):
            continue
        elif member.name == "__init__":
            init = _function_entry(member, cls.__name__)
            entry.signature, entry.parameters = init.signature, init.parameters
            entry.docstring.sections |= init.docstring.sections
        elif member.name.startswith("_") or (is_transform and member.name == "expand"):
            continue
        elif _has_decorator(member, "property", "cached_property"):
            meaning = _one_line(ast.get_docstring(member) or "")
            entry.fields.append(Field(member.name, _annotation(member.returns), None, meaning))
        else:
            entry.methods.append(_function_entry(member, cls.__name__))
    entry.signature = entry.signature or _record_signature(cls, entry.fields)
    return entry


def _record_signature(cls: type, fields: list[Field]) -> str:
    """Only for a record that users build, which is one with defaults and no private fields."""
    if not any(each.default for each in fields):
        return ""
    parameters, written = inspect.signature(cls).parameters, []
    if any(name.startswith("_") for name in parameters):
        return ""
    for each in (each for each in fields if each.name in parameters):
        if parameters[each.name].kind is inspect.Parameter.KEYWORD_ONLY and "*" not in written:
            written.append("*")
        written.append(f"{each.name}={each.default}" if each.default else each.name)
    return _signature(cls.__name__, written, None)


def _field(node: ast.AnnAssign, following: ast.stmt | None) -> Field:
    has_docstring = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
    meaning = _one_line(following.value.value) if has_docstring else ""
    return Field(_code(node.target), _annotation(node.annotation), _default(node.value), meaning)


def _default(value: ast.expr | None) -> str | None:
    if not (isinstance(value, ast.Call) and _code(value.func) == "field"):
        return _code(value) if value else None
    options = {keyword.arg: _code(keyword.value) for keyword in value.keywords}
    if factory := options.get("default_factory"):
        return {"dict": "{}", "list": "[]"}.get(factory, f"{factory}()")
    return options.get("default")


def _has_decorator(node: ast.FunctionDef, *names: str) -> bool:
    return any(_code(each).rpartition(".")[2] in names for each in node.decorator_list)


def _code(node: ast.expr) -> str:
    return ast.unparse(node).replace("'", '"')


def _annotation(node: ast.expr | None) -> str:
    """Without the quotes of forward references."""
    text = _code(node) if node else ""
    return text if "Literal[" in text else text.replace('"', "")


def _signature(name: str, parameters: list[str], returns: str | None) -> str:
    ending = f") -> {returns}" if returns else ")"
    if len(line := f"{name}({', '.join(parameters)}{ending}") <= LINE_LENGTH:
        return line
    return "\n".join([f"{name}(", *(f"    {each}," for each in parameters), ending])


def _render(entry: Entry, heading: str) -> Iterator[str]:
    yield f"{heading} {entry.name}"
    if entry.signature:
        yield f"```py\n{entry.signature}\n```"  # The tests would run a `python` block.
    yield entry.docstring.description
    if entry.fields:
        rows = [(f"`{each.name}`", f"`{each.type}`", each.meaning) for each in entry.fields]
        yield _table(("Field", "Type", "Meaning"), rows)
    for title, body in entry.docstring.sections.items():
        if title in _LISTS:
            rows = [(f"`{name}`", text) for name, text in entry.docstring.items(title).items()]
            yield _table((_LISTS[title], "When" if title == "Raises" else "Meaning"), rows)
        else:
            yield f"**{title}:** {_one_line(body)}"
    for method in entry.methods:
        yield from _render(method, f"{heading}#")


def _table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = [header, ("---",) * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines
    )


def _one_line(text: str) -> str:
    return " ".join(text.split())


if __name__ == "__main__":
    PAGE.write_text(page())
