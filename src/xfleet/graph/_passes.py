"""Stage 3: the user's own passes."""

import inspect
import os
import runpy
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from xfleet import BadInputError, UsageError
from xfleet.graph._graph import Graph, in_order

Pass = Callable[..., None]
AnyPass = TypeVar("AnyPass", bound=Pass)

_registry: list[Pass] = []


def register_pass(function: AnyPass) -> AnyPass:
    """Registers a pass of your own. Use it as a decorator.

    Passes run after pinning and before inlining, and are part of every `TransformOptions` created
    afterwards. A pass that renames or replaces a control return must update
    `graph.control_returns`.

    Args:
        function: Takes a `Graph`, and optionally the `TransformOptions`. It changes the graph in
            place.

    Returns:
        The same function.
    """
    _registry.append(function)
    return function


def registered_passes() -> tuple[Pass, ...]:
    return tuple(_registry)


def load_passes(module: str) -> list[Pass]:
    """Those that a file or a module registers. It is run, not imported, so they pickle whole."""
    known, is_file = len(_registry), module.endswith(".py")
    sys.path.insert(0, folder := os.path.dirname(os.path.abspath(module if is_file else "-")))
    try:
        (runpy.run_path if is_file else runpy.run_module)(module, run_name="<passes>")
        if not _registry[known:]:
            raise LookupError("none has the decorator xfleet.graph.register_pass")
        return _registry[known:]
    except Exception as error:
        raise UsageError(f"cannot load the passes of {module}: {error}") from error
    finally:
        sys.path.remove(folder)
        del _registry[known:]


def run_passes(graph: Graph, passes: Sequence[Pass], options: object) -> None:
    for function in passes:
        name = getattr(function, "__name__", repr(function))
        try:
            function(*_arguments(function, graph, options))
        except Exception as error:
            raise BadInputError(f"the pass {name} failed: {error!r}") from error
        graph.nodes = {node.name: node for node in graph.nodes.values()}  # In case of renaming.
        for node in in_order(graph):
            node.attrs = {**graph._library.defaults(node.op), **node.attrs}
        if lost := set(graph.control_returns.values()) - set(graph.nodes):
            raise BadInputError(f"the pass {name} lost the control return {min(lost)}")


def _arguments(function: Pass, graph: Graph, options: object) -> tuple[object, ...]:
    with suppress(TypeError):
        return inspect.signature(function).bind(graph).args
    return graph, options
