"""What a model says is fed to it and fetched from it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from xfleet.graph._reading import Model
from xfleet.protos.graph_pb2 import MetaGraphDef

Signature = MetaGraphDef.SignatureDef
TensorInfo = MetaGraphDef.TensorInfo
DEFAULT_SIGNATURE = "serving_default"
_SPARSE_PARTS = ("indices_tensor_name", "values_tensor_name", "dense_shape_tensor_name")


def signatures(model: Model) -> Mapping[str, Signature]:
    """With the default one first."""
    found = model._meta.signature_def
    keys = sorted(found, key=lambda key: (key != DEFAULT_SIGNATURE, key))
    return {key: found[key] for key in keys if not key.startswith("__saved_model")}


def tensors_in(infos: Mapping[str, TensorInfo]) -> list[str]:
    """Of a signature's inputs or outputs, in the order of their keys."""
    return [getattr(*place) for place in name_fields(infos[key] for key in sorted(infos))]


def name_fields(infos: Iterable[TensorInfo]) -> Iterator[tuple[Any, str]]:
    """Each message and field that names a tensor. A sparse or a ragged one is made of several."""
    for info in infos:
        if info.name:
            yield info, "name"
        if info.HasField("coo_sparse"):
            yield from ((info.coo_sparse, part) for part in _SPARSE_PARTS)
        yield from name_fields(info.composite_tensor.components)


def train_ops(model: Model) -> list[str]:
    collections = model._meta.collection_def
    return list(collections["train_op"].node_list.value) if "train_op" in collections else []
