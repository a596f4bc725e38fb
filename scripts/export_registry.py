"""Exports the op signatures and kernel constraints that are registered in TensorFlow.

python scripts/export_registry.py

The result is data of the TensorFlow Authors, under Apache-2.0: see NOTICE.
"""

import gzip
from pathlib import Path

from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework import kernels

from xfleet.protos.graph_pb2 import KernelList, OpList

FOLDER = Path(__file__).parents[1] / "src" / "xfleet" / "graph"


def main() -> None:
    ops = OpList.FromString(pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList()))
    registered = KernelList.FromString(kernels.get_all_registered_kernels().SerializeToString())
    registered.kernel.sort(key=lambda kernel: kernel.SerializeToString())
    for name, message in (("ops", ops), ("kernels", registered)):
        message.DiscardUnknownFields()  # Which are the documentation, among others.
        data = gzip.compress(message.SerializeToString(deterministic=True), mtime=0)
        (FOLDER / f"tensorflow_{name}.pb.gz").write_bytes(data)


if __name__ == "__main__":
    main()
