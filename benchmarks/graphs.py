"""The cases about graphs."""

import subprocess
import sys
import time
from dataclasses import replace

from benchmarks.inputs import CACHE, ROOT
from benchmarks.measuring import report
from tests.support.graphs import function, node
from xfleet.cost import EstimateOptions, compare_with_profile, estimate_model
from xfleet.graph import read_model, transform_model
from xfleet.protos.graph_pb2 import FunctionDefLibrary
from xfleet.xspace import decode_profile


def large_graphs() -> None:
    """100,000 nodes against 10,000, as one chain and as 100 chains that cross."""
    for width in (1, 100):
        for name, action in (("transform", transform_model), ("estimate", estimate_model)):
            seconds = []
            for size in (10_000, 100_000):
                model = read_model(_lattice(size, width))
                began = time.perf_counter()
                action(model)
                seconds.append(time.perf_counter() - began)
            what = f"{name}, {width} wide: {seconds[0]:.1f} s, then {seconds[1]:.1f} s"
            report(what, seconds[1] / seconds[0], "times", "about 10")


def _lattice(size: int, width: int) -> bytes:
    def source(index: int) -> str:
        return f"n{index}:z:0" if index >= 0 else "x"

    nodes = [node(f"n{i}", "Sub", source(i - width), source(i - 1)) for i in range(size)]
    return FunctionDefLibrary(
        function=[function("f", source(size - 1), *nodes)]
    ).SerializeToString()


def predictions() -> None:
    """Fits a device to one freshly profiled model, and predicts the op time of three others."""
    profiled = {}
    for network in ("mlp", "convnet", "attention", "rnn"):
        folder = CACHE / "models" / network
        script = ROOT / "scripts" / "record_model.py"
        subprocess.run([sys.executable, script, folder, network], check=True, capture_output=True)
        model = read_model((folder / "saved_model.pb").read_bytes())
        # The function itself, since TensorFlow's model would not look inside the signature's call.
        name = next(name for name in model._library.functions if f"_{network}_" in name)
        profiled[network] = model, name, decode_profile((folder / "profile.pb").read_bytes())

    def compare(network: str, options: EstimateOptions):
        model, name, profile = profiled[network]
        estimate = estimate_model(model, replace(options, function=name))
        return estimate, compare_with_profile(estimate, profile)

    for cost_model in ("tensorflow", "full"):
        options = EstimateOptions(cost_model=cost_model, batch_size=64)
        options = replace(options, devices=compare("mlp", options)[1].fitted_devices)
        errors = []
        for network in ("convnet", "attention", "rnn"):
            estimate, comparison = compare(network, options)
            measured = sum(row.measured_ns or 0 for row in comparison.rows)
            errors.append(100 * (estimate.total_ns / measured - 1))
            report(
                f"{cost_model}, {network}: measured {measured / 1e6:.1f} ms", errors[-1], "% error"
            )
        report(f"{cost_model}: mean", sum(map(abs, errors)) / len(errors), "% error")
