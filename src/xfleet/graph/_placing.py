"""Stage 5: gives every node a device."""

from collections import defaultdict
from collections.abc import Sequence

from xfleet import BadInputError
from xfleet.graph._devices import Device, DeviceName, parse_device, supports
from xfleet.graph._graph import Graph, consumers_of, in_order
from xfleet.graph._inlining import colocated_with
from xfleet.graph._library import REF
from xfleet.graph._node import Node
from xfleet.protos.tensor_pb2 import DT_RESOURCE

_PINNED = ("_Arg", "_Retval")
_READS_ONLY_THE_SHAPE = ("Shape", "Size", "Rank")
_PASSES_RESOURCES_ON = ("IdentityN", "If", "While", "Case")


def place(
    graph: Graph,
    devices: Sequence[Device],
    default: str | None,
    *,
    soft: bool,
    resources_stay: bool,
) -> None:
    """With `resources_stay`, not even soft placement moves a resource that is an argument."""
    order = in_order(graph)
    groups, with_resource = _groups(graph, order)
    # The default first, then accelerators.
    preferred = sorted(devices, key=lambda d: (d.name != default, d.type == "CPU", d.name))
    candidates = {}
    for key, group in {id(group): group for group in groups.values()}.items():
        has_resource = group[0].name in with_resource
        stays = resources_stay and has_resource and group[0].op == "_Arg"
        candidates[key] = _candidates(graph, group, preferred, soft and not stays, has_resource)

    consumers = consumers_of(graph)
    chosen: dict[int, str] = {}

    def is_generator(node: Node) -> bool:
        dtypes = [] if node.inputs else graph._library.output_dtypes(node)
        return len(dtypes) == 1 and dtypes[0] < REF and node.op != "_Arg"

    def choose(node: Node, neighbours: Sequence[str]) -> None:
        key, hints = id(groups[node.name]), {chosen.get(id(groups[name])) for name in neighbours}
        hint = hints.pop() if len(hints) == 1 else None
        chosen.setdefault(key, hint if hint and hint in candidates[key] else candidates[key][0])

    generators = []
    for node in order:
        is_link = node.op == "Identity" and len(consumers[node.name]) == len(node.sources()) == 1
        if is_generator(node):
            generators.append(node)
        elif node.op in _READS_ONLY_THE_SHAPE or (is_link and not node.device):
            choose(node, [node.inputs[0].node])
        else:
            choose(node, [])
    for node in generators:
        choose(node, [consumer.name for consumer in consumers[node.name]])
    for node in order:
        node.device = chosen[id(groups[node.name])]


def _groups(graph: Graph, order: Sequence[Node]) -> tuple[dict[str, list[Node]], set[str]]:
    """The nodes that must share a device, and the names of those that share it for a resource."""
    groups = {node.name: [node] for node in order}
    library, with_resource = graph._library, set()

    def join(one: str, other: str) -> None:
        small, large = sorted([groups[one], groups[other]], key=len)
        if small is not large:
            large += small
            groups.update((node.name, large) for node in small)

    dtypes = {node.name: library.output_dtypes(node) for node in order}
    by_label = defaultdict(list)
    for node in order:
        for name in colocated_with(node):
            by_label[name].append(node.name)
        held = [
            edge.node
            for edge, wanted in zip(node.inputs, library.input_dtypes(node), strict=True)
            if dtypes[edge.node][edge.port] == DT_RESOURCE or wanted > REF
        ]
        # A function may use resources on several devices. It goes with the first, if with any.
        if node.op.removeprefix("Stateless") in _PASSES_RESOURCES_ON:
            held = held[:1]
        for source in [] if library.callee(node) else held:
            join(node.name, source)
            with_resource.add(source)
    for label, names in by_label.items():
        for name in names:
            join(name, label if label in groups else names[0])

    position = {node.name: index for index, node in enumerate(order)}
    for group in {id(group): group for group in groups.values()}.values():
        # Whose request counts most: an argument's, then that of what makes the resource.
        group.sort(
            key=lambda n: (n.op not in _PINNED, n.name not in with_resource, position[n.name])
        )
    return groups, {groups[name][0].name for name in with_resource}


def _candidates(
    graph: Graph, group: Sequence[Node], devices: Sequence[Device], soft: bool, has_resource: bool
) -> list[str]:
    first, request = group[0], DeviceName()
    for node in group:
        wanted = parse_device(node.device)
        if wanted.agrees_with(request):
            request = request.filled_from(wanted)
        elif not (soft or has_resource) or (has_resource and node.op == "_Arg"):
            raise BadInputError(
                f"{node.name} on {wanted} must share a device with {first.name} on {request}"
            )

    members = [node for node in group if node.op not in _PINNED]
    able = [d for d in devices if all(supports(d, node, graph._library) for node in members)]
    requests = [request]
    if soft:
        requests += [request._replace(type=None, id=None), DeviceName()]
    for each in requests:
        if found := [device.name for device in able if parse_device(device.name).agrees_with(each)]:
            return found

    if not (asked := [d for d in devices if soft or parse_device(d.name).agrees_with(request)]):
        raise BadInputError(f"{first.name} asks for {request}, and there is no such device")
    device = next(d for d in asked if d not in able)
    node = next(node for node in members if not supports(device, node, graph._library))
    raise BadInputError(
        f"{node.name} cannot be placed: {device.name} has no kernel for this {node.op}"
    )
