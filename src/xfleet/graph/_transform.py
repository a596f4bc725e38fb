"""The stages in their order."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from xfleet import BadInputError, UsageError, XfleetError, explain_bug
from xfleet.graph._devices import ONE_CPU, Device, full_name
from xfleet.graph._entries import Entry, entries_of
from xfleet.graph._exporting import export_function, export_graph
from xfleet.graph._graph import Graph
from xfleet.graph._importing import import_function
from xfleet.graph._inlining import inline
from xfleet.graph._optimizing import optimize
from xfleet.graph._passes import Pass, registered_passes, run_passes
from xfleet.graph._pinning import pin
from xfleet.graph._placing import place
from xfleet.graph._reading import Model
from xfleet.protos.graph_pb2 import FunctionDef, FunctionDefLibrary

Observer = Callable[[str, str, Graph], None]


@dataclass(frozen=True, kw_only=True)
class TransformOptions:
    """docs/graphs.md explains each."""

    functions: Sequence[str] = ()
    devices: Sequence[Device] = ONE_CPU
    device: str | None = None
    """The function's own. By default the first CPU."""
    input_devices: Sequence[str] = ()
    soft_placement: bool = True
    optimize: bool = True
    passes: Sequence[Pass] = field(default_factory=registered_passes)
    feeds: Sequence[str] = ()
    fetches: Sequence[str] = ()
    """With either, the one function is `main`: the part of the graph between those tensors."""
    place: bool = True
    """Without it, each node keeps the device that it asks for, if any, and TensorFlow decides."""
    keep_gradients: bool = False
    """Whether to keep the ops that matter only to gradients, such as StopGradient."""

    def __post_init__(self) -> None:
        if self.functions and (self.feeds or self.fetches):
            raise UsageError("feeds and fetches are of the graph, so they go with no function")
        names = [device.name for device in self.devices]
        try:
            full_name(self.device or "")
            unknown = [name for name in self.input_devices if full_name(name) not in names]
        except BadInputError as error:
            raise UsageError(str(error)) from None
        if unknown or not names:
            raise UsageError(
                f"the input device {', '.join(unknown)} is not one of: {', '.join(names)}"
            )


@dataclass(frozen=True)
class Transformed:
    """A model's functions, transformed."""

    library: bytes
    """A serialized FunctionDefLibrary: the functions under their own names, and all they call."""
    nodes_by_stage: Mapping[str, Mapping[str, int]]
    """For each function. Arguments and results count."""
    nodes_by_device: Mapping[str, Mapping[str, int]]
    warnings: Sequence[str]
    _entries: Sequence[Entry] = field(repr=False, compare=False)


def transform_model(
    model: Model, options: TransformOptions | None = None, *, observe: Observer | None = None
) -> Transformed:
    """Inlines, places and optimises a model's functions.

    Args:
        model: From `read_model`. It is not changed.
        options: Which functions, and for which devices.
        observe: Is called with the function's name, a stage's name, and the graph after it.

    Raises:
        BadInputError: A function is malformed, or cannot be placed.
    """
    options = options or TransformOptions()
    by_stage: dict[str, dict[str, int]] = {}
    by_device, functions = {}, []
    warnings: list[str] = []

    def after(name: str, stage: str, graph: Graph) -> None:
        by_stage.setdefault(name, {})[stage] = len(graph.nodes)
        if observe:
            observe(name, stage, graph)

    entries = entries_of(model, options.functions, options.feeds, options.fetches)
    for original, _, _ in entries:
        name = original.signature.name
        try:
            graph = _run_stages(original, model, options, after, warnings)
        except BadInputError as error:
            raise BadInputError(f"in the function {name}: {error}") from None
        by_device[name] = dict(
            sorted(Counter(node.device for node in graph.nodes.values()).items())
        )
        functions.append(export_function(graph, original))
    library = FunctionDefLibrary(function=model._library.used_by(functions))
    data = library.SerializeToString(deterministic=True)
    return Transformed(data, by_stage, by_device, warnings, entries)


def _run_stages(
    function: FunctionDef,
    model: Model,
    options: TransformOptions,
    after: Observer,
    warnings: list[str],
) -> Graph:
    name = function.signature.name
    first_cpu = min(options.devices, key=lambda device: device.type != "CPU").name
    device: str | None = full_name(options.device or first_cpu)
    if device not in [each.name for each in options.devices]:
        warnings.append(f"{name}: {device} is not among the devices, so there is no default device")
        device = None

    after(name, "imported", graph := import_function(function, model._library))
    if options.place:
        pin(graph, [*map(full_name, options.input_devices)] or [device or first_cpu], device)
    after(name, "pinned", graph)
    has_calls = any(map(model._library.callee, graph.nodes.values()))
    before = export_graph(graph) if options.passes and has_calls else None
    run_passes(graph, options.passes, options)
    if before and before == export_graph(graph):
        warnings.append(f"the passes changed nothing in {name}: inline_calls shows them its calls")
    after(name, "passes", graph)
    inline(graph)
    after(name, "inlined", graph)
    if options.place:
        soft, stay = options.soft_placement, bool(options.input_devices)
        place(graph, options.devices, device, soft=soft, resources_stay=stay)
    after(name, "placed", graph)
    if options.optimize:
        try:
            optimize(
                smaller := graph.copy(),
                is_placed=options.place,
                keep_gradients=options.keep_gradients,
            )
        except Exception as error:
            cause = error if isinstance(error, XfleetError) else explain_bug(error, name)
            warnings.append(f"{name} is left as placed, because optimising failed: {cause}")
        else:
            after(name, "optimized", graph := smaller)
    return graph
