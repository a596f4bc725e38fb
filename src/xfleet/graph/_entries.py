"""What there is to run in a model."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from xfleet import BadInputError
from xfleet.graph._importing import import_graph, parse_edge
from xfleet.graph._library import CALLS, functions_named_by
from xfleet.graph._reading import Model, main_graph_of
from xfleet.graph._signatures import Signature, signatures, tensors_in, train_ops
from xfleet.graph._sinks import inside_control_flow, sinks
from xfleet.graph._wrapping import Seam, edges_named, needed_for, wrap
from xfleet.protos.graph_pb2 import FunctionDef
from xfleet.typed_files import suggestion
from xfleet.words import first_of

_LISTED = 12


class Entry(NamedTuple):
    function: FunctionDef
    signatures: tuple[str, ...] = ()
    """The keys of those that it stands for."""
    seam: Seam | None = None
    """If it is no function of the model's own, but a part of its graph."""


def entries_of(
    model: Model,
    wanted: Sequence[str] = (),
    feeds: Sequence[str] = (),
    fetches: Sequence[str] = (),
) -> list[Entry]:
    """Those named; else the signatures; else the graph; else the functions that none calls."""
    functions, keys = model._library.functions, signatures(model)
    if feeds or fetches or (main_graph_of(model) and not (wanted or keys)):
        return [_main(model, feeds, fetches)]
    entries: dict[str, Entry] = {}
    for name in dict.fromkeys(wanted or keys or _uncalled(model)):
        if name not in functions and name not in keys:
            raise BadInputError(_no_such_function(model, name))
        entry = Entry(functions[name]) if name in functions else _of_signature(model, name, entries)
        earlier = entries.get(own_name := entry.function.signature.name, Entry(entry.function))
        entries[own_name] = entry._replace(signatures=earlier.signatures + entry.signatures)
    return list(entries.values())


def _uncalled(model: Model) -> list[str]:
    functions = model._library.functions
    nodes = [node for function in functions.values() for node in function.node_def]
    called = {n.op for n in nodes} | {f.name for n in nodes for f in functions_named_by(n.attr)}
    return [name for name in functions if name not in called] or list(functions)


def _no_such_function(model: Model, name: str) -> str:
    keys, functions = list(signatures(model)), model._library.functions
    outermost = _uncalled(model)
    ordered = [*outermost, *sorted(functions.keys() - outermost)]
    shown = first_of(ordered, _LISTED)
    return (
        f"it has no function or signature {name}{suggestion(name, keys, functions) or '.'} "
        f"Its signatures: {', '.join(keys) or 'none'}. Its functions: {', '.join(shown) or 'none'}"
    )


def _main(model: Model, feeds: Sequence[str], fetches: Sequence[str]) -> Entry:
    if not main_graph_of(model):
        raise BadInputError("it is only a library, with no graph to feed or fetch from")
    graph = import_graph(main_graph_of(model), model._library)
    if inner := inside_control_flow(graph) & {parse_edge(n).node for n in [*feeds, *fetches]}:
        raise BadInputError(f"{min(inner)} is inside a loop or a branch: name a tensor outside it")
    default = next(iter(signatures(model).values()), Signature())
    fetches = fetches or tensors_in(default.outputs) or train_ops(model) or sinks(graph)
    if not feeds:
        needed = needed_for(graph, edges_named(graph, fetches, "fetch"), ())
        feeds = [name for name in tensors_in(default.inputs) if parse_edge(name).node in needed]
    function, seam = wrap(graph, _unused_name(model, "main", {}), feeds, fetches)
    return Entry(function, (), seam)


def _of_signature(model: Model, key: str, others: dict[str, Entry]) -> Entry:
    signature = signatures(model)[key]
    feeds, fetches = tensors_in(signature.inputs), tensors_in(signature.outputs)
    producers = {parse_edge(name).node for name in fetches}
    nodes = [node for node in main_graph_of(model) if node.name in producers]
    is_call = len(nodes) == 1 and nodes[0].op in CALLS and "f" in nodes[0].attr
    if is_call and {*map(parse_edge, feeds)} <= {*map(parse_edge, nodes[0].input)}:
        return Entry(model._library.function(nodes[0].attr["f"].func.name), (key,))
    graph = import_graph(main_graph_of(model), model._library)
    name = _unused_name(model, re.sub(r"\W", "_", key), others)
    function, seam = wrap(graph, name, feeds, fetches)
    return Entry(function, (key,), seam)


def _unused_name(model: Model, name: str, others: dict[str, Entry]) -> str:
    while name in others or name in model._library.functions:
        name += "_"
    return name
