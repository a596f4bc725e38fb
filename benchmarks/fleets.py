"""Made-up synchronous jobs, in the shape of real ones: 4 TPUs a host, 2,000 ops and 20 steps."""

import os
from pathlib import Path

import numpy as np

from benchmarks.inputs import cached, field
from tests.support.spaces import MS, plane, space
from xfleet.protos.xplane_pb2 import XLine, XPlane

DEVICES, OPS, STEPS = 4, 2000, 20
_COLLECTIVES = 8  # In a step.
_DISTINCT_HOSTS = 25  # The others are links to these, to spare the disk.
_VARINT_BYTES = [2, 6, 5]  # Of an event's metadata id, offset and duration.


def two_runs(hosts: int) -> Path:
    """`before`, and `after`, in which one op takes far longer and the last host is 10% slow."""

    def build(target: Path) -> None:
        _write_run(target / "before", hosts, seed=0)
        _write_run(target / "after", hosts, seed=1, has_faults=True)

    return cached(f"fleet-{hosts}", build)


def _write_run(folder: Path, hosts: int, seed: int, has_faults: bool = False) -> None:
    folder.mkdir(parents=True)
    random, distinct = np.random.default_rng(seed), min(hosts, _DISTINCT_HOSTS + 1)
    usual = np.random.default_rng(0).lognormal(0, 1, OPS)
    usual *= 100 * MS / usual.sum()
    usual[777] += 8 * MS * has_faults
    # By host, device, step and op.
    work = usual * random.normal(1, 0.01, (distinct, DEVICES, 1, 1))
    work = work * random.normal(1, 0.02, (distinct, DEVICES, STEPS, OPS))
    work[-1] *= 1.1 if has_faults else 1
    durations = _with_waits(work.astype(np.int64))
    dictionaries = [_dictionary(device) for device in range(DEVICES)]
    clock = plane("Task Environment", stats={"profile_start_time": (1_700_000_000 + seed) * 10**9})
    for host in range(hosts):
        path = folder / f"host-{host:04}.xplane.pb"
        if _DISTINCT_HOSTS <= host < hosts - 1:
            os.link(folder / f"host-{host % _DISTINCT_HOSTS:04}.xplane.pb", path)
        else:
            planes = map(_device, dictionaries, durations[min(host, distinct - 1)])
            path.write_bytes(b"".join(planes) + space(clock))


def _with_waits(work: np.ndarray) -> np.ndarray:
    """The last op of each stretch is an all-reduce, which all leave together."""
    stretches = work.reshape(*work.shape[:-1], _COLLECTIVES, -1)
    own = stretches[..., :-1].sum(axis=-1)
    stretches[..., -1] = own.max(axis=(0, 1)) - own + MS // 2
    return work


def _dictionary(device: int) -> tuple[XPlane, np.ndarray]:
    """A plane with no lines, and the id of each op. As in real files, each device has its own."""
    shape, ops = "bf16[8,2048,4096]{2,1,0:T(8,128)(2,1)}", {}
    for index in range(OPS):
        opcode = "fusion" if (index + 1) % (OPS // _COLLECTIVES) else "all-reduce"
        ops[f"%{opcode}.{index} = {shape} {opcode}({shape} %fusion.{index - 1})"] = {
            "hlo_category": opcode,
            "program_id": 1,
            "flops": 10**6 * index,
            "bytes_accessed": 10**4 * index,
            "tf_op": f"jit(train)/layer{index // 50}/{('attn', 'mlp')[index % 2]}/dot_general",
            "source": f"model.py:{100 + index % 50}",
        }
    order = np.random.default_rng(device).permutation(OPS)
    texts = list(ops)
    shuffled = {texts[index]: ops[texts[index]] for index in order}
    result = plane(f"/device:TPU:{device}", id=device, constants=shuffled)
    for entry in result.event_metadata.values():
        entry.display_name = entry.name[1:].partition(b" ")[0]
    result.event_metadata[OPS + 1].name = b"train"
    result.stat_metadata[100].name = b"step_num"
    return result, np.argsort(order) + 1


def _device(dictionary: tuple[XPlane, np.ndarray], durations: np.ndarray) -> bytes:
    """One plane of an XSpace. Its ops are written straight to the wire, for speed."""
    header, ids = dictionary
    starts = (np.cumsum(durations) - durations.ravel()).reshape(durations.shape)
    steps = XLine(id=1, name=b"Steps")
    for number, (start, length) in enumerate(zip(starts[:, 0], durations.sum(axis=1), strict=True)):
        step = steps.events.add(metadata_id=OPS + 1, offset_ps=start, duration_ps=length)
        step.stats.add(metadata_id=100, int64_value=number)

    columns = [XLine.EVENTS_FIELD_NUMBER << 3 | 2, len(_VARINT_BYTES) + sum(_VARINT_BYTES)]
    for number, values in enumerate([np.tile(ids, STEPS), starts.ravel(), durations.ravel()], 1):
        size = _VARINT_BYTES[number - 1]
        columns += [
            number << 3,
            *(values >> 7 * i & 127 | 128 * (i < size - 1) for i in range(size)),
        ]
    events = np.stack(np.broadcast_arrays(*columns), axis=1).astype(np.uint8).tobytes()
    ops = XLine(id=2, name=b"XLA Ops").SerializeToString() + events
    body = header.SerializeToString() + XPlane(lines=[steps]).SerializeToString()
    body += field(XPlane.LINES_FIELD_NUMBER, len(ops)) + ops
    return field(1, len(body)) + body
