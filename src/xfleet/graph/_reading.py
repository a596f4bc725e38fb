"""Reads a model, in any of the forms that TensorFlow saves one."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from xfleet._errors import BadInputError
from xfleet.graph._library import Library
from xfleet.protos.graph_pb2 import FunctionDefLibrary, GraphDef, MetaGraphDef, SavedModel


@dataclass(frozen=True, eq=False)
class Model:
    """A graph, a library of functions, or both."""

    _meta: MetaGraphDef = field(repr=False)
    _library: Library = field(repr=False)


def read_model(data: bytes) -> Model:
    """From a `saved_model.pb`, MetaGraphDef, GraphDef or FunctionDefLibrary, binary or text."""
    for meta in _readings(data):
        nodes, functions = meta.graph_def.node, meta.graph_def.library.function
        names = [name for node in nodes for name in (node.name, node.op)]
        names += [function.signature.name for function in functions]
        # Nearly any proto parses as any other, but its names are then empty, or hold control codes.
        if names and all(name and name.isprintable() for name in names):
            return Model(meta, Library(functions, meta.meta_info_def.stripped_op_list.op))
    raise BadInputError(
        "it is empty" if not data
        else "it is not a whole SavedModel, MetaGraphDef, GraphDef or FunctionDefLibrary"
    )  # fmt: skip


def _readings(data: bytes) -> Iterator[MetaGraphDef]:
    for parse in (_binary, _text):
        for schema in (MetaGraphDef, SavedModel, GraphDef, FunctionDefLibrary):
            with suppress(DecodeError, text_format.ParseError, UnicodeDecodeError, RecursionError):
                yield from _as_meta_graph(parse(data, schema))


def _binary(data: bytes, schema: Any) -> Any:
    return schema.FromString(data)


def _text(data: bytes, schema: Any) -> Any:
    text = data.decode("utf-8-sig")
    # Parsing text is slow, so go only by a schema whose main field is there.
    is_there = re.search(rf"^\s*{_MAIN_FIELD[schema]}\s*:?\s*[{{<]", text, re.MULTILINE)
    return text_format.Parse(text, schema(), allow_unknown_field=True) if is_there else schema()


_MAIN_FIELD = {
    MetaGraphDef: "graph_def",
    SavedModel: "meta_graphs",
    GraphDef: "(node|library)",
    FunctionDefLibrary: "function",
}


def _as_meta_graph(message: Any) -> Iterator[MetaGraphDef]:
    if isinstance(message, SavedModel):
        yield from sorted(message.meta_graphs, key=lambda m: "serve" not in m.meta_info_def.tags)
    elif isinstance(message, GraphDef):
        yield MetaGraphDef(graph_def=message)
    elif isinstance(message, FunctionDefLibrary):
        yield MetaGraphDef(graph_def=GraphDef(library=message))
    else:
        yield message
