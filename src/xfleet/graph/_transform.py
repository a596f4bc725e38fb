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
    """Which functions `transform_model` transforms, and for which devices.

    Raises:
        UsageError: The options conflict, or an input device is not in `devices`.
    """

    functions: Sequence[str] = ()
    """Names of functions or signatures. By default, the model's signatures, or else its graph."""
    devices: Sequence[Device] = ONE_CPU
    """The devices to place nodes on, from `read_devices`. By default, one CPU."""
    device: str | None = None
    """The function's default device, which also gets its results. By default, the first CPU."""
    input_devices: Sequence[str] = ()
    """The devices of the function's arguments. By default, `device`."""
    soft_placement: bool = True
    """Whether a device request that cannot be met is relaxed. Otherwise it is an error."""
    optimize: bool = True
    """Whether to prune, fold constants and simplify after placement."""
    passes: Sequence[Pass] = field(default_factory=registered_passes)
    """Your own passes. By default, all that `register_pass` has registered so far."""
    feeds: Sequence[str] = ()
    """Tensors of the graph to turn into arguments. They cannot be combined with `functions`."""
    fetches: Sequence[str] = ()
    """Tensors to turn into results. The graph between feeds and fetches becomes `main`."""
    place: bool = True
    """Whether to place nodes. If not, each keeps the device that it asks for, if any."""
    keep_gradients: bool = False
    """Whether to keep the ops that matter only to gradients, such as StopGradient."""

    def __post_init__(self) -> None:
        if self.functions and (self.feeds or self.fetches):
            raise UsageError(
                "--feed and --fetch name tensors of the graph, so they cannot go with --function"
            )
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
    """The result of `transform_model`."""

    library: bytes
    """A serialized FunctionDefLibrary: the functions under their own names, and all they call."""
    nodes_by_stage: Mapping[str, Mapping[str, int]]
    """For each function, its node count after each stage, including arguments and results."""
    nodes_by_device: Mapping[str, Mapping[str, int]]
    """For each function, its final node count on each device."""
    warnings: Sequence[str]
    """Problems that did not stop the transformation."""
    _entries: Sequence[Entry] = field(repr=False, compare=False)


def transform_model(
    model: Model, options: TransformOptions | None = None, *, observe: Observer | None = None
) -> Transformed:
    """Inlines, places and optimises a model's functions.

    Args:
        model: From `read_model`. It is not changed.
        options: Which functions, and for which devices.
        observe: Called after each stage with the function's name, the stage's name and the graph.

    Returns:
        The transformed functions, with node counts and warnings.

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
        warnings.append(
            f"the passes changed nothing in {name}: call inline_calls first to see its ops"
        )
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
            warnings.append(
                f"{name} is placed but not optimised, because optimising failed: {cause}"
            )
        else:
            after(name, "optimized", graph := smaller)
    return graph
