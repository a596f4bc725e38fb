"""The benchmarks' inputs. Each is built once and kept under build/benchmarks."""

import gzip
import os
import random
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from tests.support import nsight
from xfleet.nodes import frame_record
from xfleet.nodes._records import split_records
from xfleet.protos.node_pb2 import NodeDef
from xfleet.protos.xplane_pb2 import XLine, XSpace

ROOT = Path(__file__).parents[1]
CACHE = ROOT / "build" / "benchmarks"
SHARED = ROOT.parent / "shared" / "data" / "profiles"
SMALL_PROFILE = ROOT / "samples/plugins/profile/baseline/worker-0.xplane.pb"
MB = 1_000_000

_REAL = {
    "tpu": SHARED / "tpu-jax-inference/tpu-host.xplane.pb",
    "gpu": SHARED / "nvidia-tf2/gpu-worker-01.xplane.pb",
}
SHAPES = ["jax", *(shape for shape, path in _REAL.items() if path.exists())]
_OFFSET_BYTES = 8


def cached(name: str, build: Callable[[Path], object]) -> Path:
    if not (path := CACHE / name).exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        build(unfinished := CACHE / f"unfinished-{name}")
        unfinished.rename(path)
    return path


def nsight_export(megabytes: int, processes: int, has_ranges: bool) -> Path:
    """A real recording of a training step, with PyTorch's ops or no NVTX, repeated in time."""
    name = f"nsight-{megabytes}-{processes}{'' if has_ranges else '-bare'}.sqlite"
    return cached(name, lambda to: nsight.lengthened(to, megabytes * MB, processes, has_ranges))


def profile(shape: str, megabytes: int | None = None) -> Path:
    """The JAX recording itself, or a real profile with its events repeated in time."""
    if shape == "jax":
        script = ROOT / "scripts" / "record_transformer.py"
        source = cached(
            "jax.xplane.pb", lambda to: subprocess.check_call([sys.executable, script, to])
        )
        if megabytes is None:
            return source
    else:
        source = _REAL[shape]
    size = megabytes or 42
    return cached(f"{shape}-{size}.xplane.pb", lambda to: _repeat(source, to, size * MB))


def jax_hosts(hosts: int) -> Path:
    """A log folder with one run. Each host is the JAX recording, with times of its own."""
    return folder(f"jax-hosts-{hosts}", map(jax_host, range(hosts)))


def jax_host(index: int, megabytes: int | None = None) -> Path:
    name = f"jax-host-{index}"
    source = cached(f"{name}.xplane.pb", lambda to: _retime(profile("jax"), to, seed=index))
    if megabytes is None:
        return source
    return cached(f"{name}-{megabytes}.xplane.pb", lambda to: _repeat(source, to, megabytes * MB))


def kineto_trace(megabytes: int) -> Path:
    """A folder with a real trace of PyTorch's, with shapes and stacks, repeated in time."""

    def build(target: Path) -> None:
        real = SHARED.parent / "pytorch/resnet-checkpointing/resnet_act_checkpoint.json.gz"
        text = gzip.decompress(real.read_bytes()).decode()
        begin = text.index("[", text.index('"traceEvents"')) + 1
        end = text.rindex("}", 0, text.rindex("{", 0, text.index('"ph": "M"'))) + 1
        copies = range(round(megabytes * MB / (end - begin)))
        body = ",".join(_later(text[begin:end], copy) for copy in copies)
        target.mkdir()
        (target / "rank-0.pt.trace.json").write_text(text[:begin] + body + text[end:])

    return cached(f"kineto-stacks-{megabytes}", build)


def _later(events: str, copy: int) -> str:
    ids = ("correlation", "External id", "id", "Sequence number", "Python id", "Python parent id")
    steps = {'"ts": ': 90_000, "ProfilerStep#": 3} | {f'"{name}": ': 1_000_000 for name in ids}
    return re.sub(
        rf"({'|'.join(steps)})(\d+)", lambda m: f"{m[1]}{int(m[2]) + copy * steps[m[1]]}", events
    )


def folder(name: str, files: Iterable[Path]) -> Path:
    """A log folder with one run, and a host for each file."""

    def build(target: Path) -> None:
        shutil.rmtree(target, ignore_errors=True)
        (run := target / "plugins" / "profile" / "run").mkdir(parents=True)
        for index, file in enumerate(files):
            os.link(file, run / f"host-{index}.xplane.pb")

    return cached(name, build)


def small_profile() -> Path:
    return cached("small.xplane.pb", lambda to: shutil.copy(SMALL_PROFILE, to))


def large_module_profile() -> Path:
    """The small profile with the transformer's module in it, made 16 times as large."""

    def build(target: Path) -> None:
        planes = XSpace.FromString(profile("jax").read_bytes()).planes
        metadata = next(plane for plane in planes if plane.name == b"/host:metadata")
        for stat in (stat for entry in metadata.event_metadata.values() for stat in entry.stats):
            if stat.bytes_value:
                stat.bytes_value *= 16  # Concatenated protos merge.
        target.write_bytes(
            SMALL_PROFILE.read_bytes() + XSpace(planes=[metadata]).SerializeToString()
        )

    return cached("large-module.xplane.pb", build)


def node_files(files: int, records: int) -> Path:
    """Real records in 20 variants. As in real files, no two have their attrs in one order."""

    def build(target: Path) -> None:
        target.mkdir(exist_ok=True)
        real, _ = split_records(next((ROOT / "samples" / "nodes").iterdir()).read_bytes())
        nodes = []
        for node in map(NodeDef.FromString, real):
            for variant in range(20):
                node.attr["_variant"].i = variant
                attrs = [NodeDef(attr={k: v}).SerializeToString() for k, v in node.attr.items()]
                nodes.append((NodeDef(name=node.name, op=node.op).SerializeToString(), attrs))
        chance = random.Random(0)
        for index in range(files):
            chosen = chance.sample(nodes, records)
            framed = (frame_record(h + b"".join(chance.sample(a, len(a)))) for h, a in chosen)
            name = f"node_defs_job_worker_replica_0_task_{index % 8}_device_CPU_0_{index}"
            (target / name).write_bytes(b"".join(framed))

    return cached(f"nodes-{files}x{records}", build)


def _retime(source: Path, target: Path, seed: int) -> None:
    """Each millisecond runs a little fast or slow, on all threads, so that events still nest."""
    space = XSpace.FromString(source.read_bytes())
    lines = [line for plane in space.planes for line in plane.lines if line.events]
    zero_ns = min(line.timestamp_ns for line in lines)
    spans_ns = [
        np.array([(e.offset_ps, e.offset_ps + e.duration_ps) for e in line.events]) // 1000
        + (line.timestamp_ns - zero_ns)
        for line in lines
    ]
    knots = np.arange(0, max(spans.max() for spans in spans_ns) + 10**6, 10**6)
    lengths = np.random.default_rng(seed).lognormal(0, 0.05, len(knots) - 1) * 10**6
    for line, spans in zip(lines, spans_ns, strict=True):
        line.timestamp_ns = zero_ns
        moved = np.interp(spans, knots, np.append(0, lengths.cumsum())).astype(np.int64) * 1000
        for event, (start, end) in zip(line.events, moved.tolist(), strict=True):
            event.offset_ps, event.duration_ps = start, end - start
    target.write_bytes(space.SerializeToString())


def _repeat(source: Path, target: Path, size: int) -> None:
    """Writes the wire format directly, since protobuf stops at 2 GB."""
    space = XSpace.FromString(source.read_bytes())
    lines = [line for plane in space.planes for line in plane.lines]
    period = max(e.offset_ps + e.duration_ps for line in lines for e in line.events) + 1_000_000
    period -= period % 1000
    templates = {id(line): _template(line) for line in lines}
    copies = max(round(size / sum(len(data) for data, _, _ in templates.values())), 1)

    with open(target, "wb") as file:
        for plane in space.planes:
            parts = []
            for line in plane.lines:
                template = templates[id(line)]
                del line.events[:]
                header = line.SerializeToString()
                parts.append((field(3, len(header) + copies * len(template[0])) + header, template))
            del plane.lines[:]
            rest = plane.SerializeToString()
            total = sum(len(header) + copies * len(template[0]) for header, template in parts)
            file.write(field(1, total + len(rest)))
            for header, template in parts:
                file.write(header)
                file.writelines(_shifted(*template, copies, period))
            file.write(rest)


def _template(line: XLine) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A line's events, each ending in room for its offset; where that room is; the offsets."""
    offsets, encoded = [], []
    for event in line.events:
        offsets.append(event.offset_ps)
        event.ClearField("offset_ps")
        body = event.SerializeToString() + b"\x10" + bytes(_OFFSET_BYTES)
        encoded.append(field(4, len(body)) + body)
    room = np.cumsum([len(event) for event in encoded], dtype=np.int64) - _OFFSET_BYTES
    return np.frombuffer(b"".join(encoded), np.uint8).copy(), room, np.array(offsets, np.int64)


def _shifted(
    data: np.ndarray, room: np.ndarray, offsets: np.ndarray, copies: int, period: int
) -> Iterator[bytes]:
    for copy in range(copies):
        for byte in range(_OFFSET_BYTES):
            more = 0x80 * (byte < _OFFSET_BYTES - 1)
            data[room + byte] = (offsets + copy * period) >> 7 * byte & 0x7F | more
        yield data.tobytes()


def field(number: int, length: int) -> bytes:
    """What comes before the body of a field on the wire."""
    encoded = [number << 3 | 2]
    while length >= 0x80:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length])
