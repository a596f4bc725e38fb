"""Reads a model, in any of the forms that TensorFlow saves one."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from xfleet import BadInputError
from xfleet.graph._graph import Graph
from xfleet.graph._library import Library
from xfleet.protos.graph_pb2 import FunctionDefLibrary, GraphDef, MetaGraphDef, SavedModel
from xfleet.protos.node_pb2 import NodeDef


@dataclass(frozen=True, eq=False)
class Model:
    """A TensorFlow graph, a library of functions, or both. `read_model` returns one."""

    _meta: MetaGraphDef = field(repr=False)
    _library: Library = field(repr=False)
    _graphs: Sequence[MetaGraphDef] = field(repr=False)  # All those of a SavedModel.
    warnings: Sequence[str]
    """Problems found while reading it."""


def library_of(holder: Graph | Model) -> Library:
    """The ops and functions that a graph or a model can use."""
    return holder._library


def main_graph_of(model: Model) -> Sequence[NodeDef]:
    """The nodes outside any function. A model that is only a library has none."""
    return model._meta.graph_def.node


def read_model(data: bytes, tags: Collection[str] = ()) -> Model:
    """Parses a TensorFlow model.

    Args:
        data: A `saved_model.pb`, MetaGraphDef, GraphDef or FunctionDefLibrary, binary or text.
        tags: The tags of the graph to take from a SavedModel. By default, the graph tagged `serve`
            that has the fewest other tags.

    Returns:
        The model.

    Raises:
        BadInputError: The data is in none of those formats, or has no graph with those tags.
    """
    for message in _readings(data):
        if graphs := [meta for meta in _meta_graphs(message) if _is_plausible(meta)]:
            meta, warnings = _tagged(graphs, tags)
            library = Library(
                meta.graph_def.library.function, meta.meta_info_def.stripped_op_list.op
            )
            return Model(meta, library, graphs if isinstance(message, SavedModel) else (), warnings)
    raise BadInputError(
        "it is empty" if not data
        else "it is not a whole SavedModel, MetaGraphDef, GraphDef or FunctionDefLibrary"
    )  # fmt: skip


def _readings(data: bytes) -> Iterator[Any]:
    for parse in (_binary, _text):
        for schema in (MetaGraphDef, SavedModel, GraphDef, FunctionDefLibrary):
            with suppress(DecodeError, text_format.ParseError, UnicodeDecodeError, RecursionError):
                yield parse(data, schema)


def _is_plausible(meta: MetaGraphDef) -> bool:
    """Nearly any proto parses as any other, but its names are then empty, or hold control codes."""
    names = [name for node in meta.graph_def.node for name in (node.name, node.op)]
    names += [function.signature.name for function in meta.graph_def.library.function]
    return bool(names) and all(name and name.isprintable() for name in names)


def _tagged(graphs: list[MetaGraphDef], tags: Collection[str]) -> tuple[MetaGraphDef, list[str]]:
    by_tags = {",".join(sorted(set(meta.meta_info_def.tags))): meta for meta in reversed(graphs)}
    choices = " ".join(f"{{{each}}}" for each in sorted(by_tags))
    if tags and any(by_tags):
        if (wanted := ",".join(sorted(set(tags)))) not in by_tags:
            raise BadInputError(f"it has no graph with the tags {{{wanted}}}; it has: {choices}")
        return by_tags[wanted], []
    taken = min(by_tags, key=lambda each: ("serve" not in each.split(","), each.count(","), each))
    is_clear = len(by_tags) == 1 or taken == "serve"
    doubt = f"it has the graphs {choices}; using {{{taken}}}. Pass --tags to choose another"
    return by_tags[taken], [] if is_clear else [doubt]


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


def _meta_graphs(message: Any) -> Sequence[MetaGraphDef]:
    if isinstance(message, SavedModel):
        return message.meta_graphs
    if isinstance(message, FunctionDefLibrary):
        message = GraphDef(library=message)
    return [MetaGraphDef(graph_def=message) if isinstance(message, GraphDef) else message]
