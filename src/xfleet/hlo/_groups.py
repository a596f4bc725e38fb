"""Which devices take part in a collective together."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from xfleet.protos.hlo_pb2 import DeviceAssignment, HloInstructionProto, MeshGroups

Groups = NDArray[np.int64]  # A row for each.

_MOST_DEVICES = 1 << 20


def groups_of(op: HloInstructionProto, kind: str, assignment: DeviceAssignment) -> Groups | None:
    """As device ids. None if the module does not say, or says what cannot be."""
    try:
        groups = _listed(op)
        if assignment.partitions:
            devices = np.array([each.ids for each in assignment.partitions], np.int64).T
            groups = _assigned(op, kind, groups, devices)
    except (ValueError, IndexError, ZeroDivisionError):
        return None
    return groups if groups is not None and groups.size else None


def _listed(op: HloInstructionProto) -> Groups | None:
    """As positions in the assignment. None means everyone."""
    if explicit := op.replica_groups or op.device_list.groups:
        return np.array([group.ids for group in explicit], np.int64)
    for iota in (op.iota_groups, op.device_list.iota):
        if iota.dimensions:
            return _counted_up(iota.dimensions, iota.permutation).reshape(-1, iota.group_size)
    return _along_axes(op.mesh_groups) if op.mesh_groups.mesh.axes else None


def _assigned(op: HloInstructionProto, kind: str, listed: Groups | None, devices: Groups) -> Groups:
    """`devices` has a row for each replica, and a column for each partition."""
    if not op.channel_id:
        positions = devices.T
    elif op.use_global_device_ids:
        positions = devices.reshape(1, -1)
    elif kind in ("all-to-all", "broadcast"):
        positions = devices
    else:  # Replicas are listed, and each brings all its partitions.
        replicas = np.arange(len(devices))[None] if listed is None else listed
        return devices[replicas].reshape(len(replicas), -1)
    return positions if listed is None else positions[:, listed].reshape(-1, listed.shape[1])


def _counted_up(dimensions: Sequence[int], permutation: Sequence[int] = ()) -> Groups:
    if not 0 < math.prod(dimensions) <= _MOST_DEVICES:
        raise ValueError("no job has that many devices")
    ids = np.arange(math.prod(dimensions)).reshape(dimensions)
    return ids.transpose(list(permutation)) if permutation else ids


def _along_axes(groups: MeshGroups) -> Groups:
    mesh = groups.mesh
    sizes = [axis.size for axis in mesh.axes]
    ids = np.array(mesh.device_ids, np.int64)
    if not mesh.device_ids:
        ids = _counted_up(mesh.iota.dimensions or sizes, mesh.iota.permutation)
    position = _counted_up(sizes).ravel()
    # A group is known by its first position, at which every listed axis is 0.
    first = position.copy()
    for axis in groups.axes:
        size = axis.part.size or sizes[axis.index]
        stride = math.prod(sizes[axis.index :]) // (max(axis.part.size_before, 1) * size)
        if stride < 1:
            raise ValueError("a part is larger than its axis")
        first -= position // stride % size * stride
    return ids.ravel()[np.argsort(first, kind="stable")].reshape(len(np.unique(first)), -1)
