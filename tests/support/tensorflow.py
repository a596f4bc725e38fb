"""Runs FunctionDefs in real TensorFlow."""

import functools
import uuid

import numpy as np

from xfleet.graph._library import Library
from xfleet.protos.graph_pb2 import FunctionDefLibrary


@functools.cache
def tensorflow():
    import tensorflow as tf

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    return tf


def library_of(concrete):
    """A traced function and all that it calls."""
    library = concrete.graph.as_graph_def().library
    library.function.append(concrete.function_def)
    return library.SerializeToString()


def call(library, name, arguments, fusion=True):
    """Returns the outputs, and the graph that grappler made. Grappler drops what nothing needs."""
    tf = tensorflow()
    from tensorflow.core.framework.function_pb2 import FunctionDef
    from tensorflow.python.eager import context, execute

    ours = Library(FunctionDefLibrary.FromString(library).function)
    main, *others = (
        FunctionDef.FromString(f.SerializeToString()) for f in ours.used_by([ours.function(name)])
    )
    main.signature.name = f"test_{uuid.uuid4().hex}"  # TensorFlow remembers functions by name.
    runtime = context.context()
    runtime.ensure_initialized()
    for function in [*others, main]:
        if not runtime.has_function(function.signature.name):
            runtime.add_function_def(function)

    config = tf.compat.v1.ConfigProto(allow_soft_placement=True, experimental={"use_tfrt": True})
    config.graph_options.optimizer_options.do_function_inlining = True
    rewriting = config.graph_options.rewrite_options
    rewriting.min_graph_nodes = -1
    if not fusion:
        rewriting.remapping = rewriting.OFF
    attrs = "executor_type", "", "config_proto", config.SerializeToString()
    tensors = [each.handle if isinstance(each, tf.Variable) else each for each in arguments]
    context.enable_graph_collection()
    try:
        outputs = execute.execute(
            main.signature.name, len(main.signature.output_arg), tensors, attrs, runtime
        )
        graph = context.export_run_metadata().function_graphs[0].post_optimization_graph
    finally:
        context.disable_graph_collection()
    return [output.numpy() for output in outputs or []], graph


def assert_same_behaviour(original, transformed, name, make_arguments, tolerance=1e-5):
    """The same outputs and variables afterwards. Returns grappler's graph of the transformed."""
    tf = tensorflow()
    found = []
    for library in (original, transformed):
        arguments = make_arguments()
        outputs, graph = call(library, name, arguments)
        found.append(
            outputs + [each.numpy() for each in arguments if isinstance(each, tf.Variable)]
        )
    assert len(found[0]) == len(found[1]) > 0
    for expected, actual in zip(*found, strict=True):
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)
    return graph


def meta_graph(graph_def):
    """With every node as a fetch."""
    meta = tensorflow().compat.v1.MetaGraphDef(graph_def=graph_def)
    meta.collection_def["train_op"].node_list.value.extend(node.name for node in graph_def.node)
    return meta


def counts_by_tensorflow(meta):
    """The operations and bytes of each node, from a device where each takes 1 us."""
    from tensorflow.core.protobuf.device_properties_pb2 import NamedDevice
    from tensorflow.python.grappler import cluster, item

    properties = {"type": "CPU", "num_cores": 1, "frequency": 1, "bandwidth": 1000}
    machine = cluster.Cluster(devices=[NamedDevice(name="/CPU:0", properties=properties)])
    costs, _, _ = machine.MeasureCosts(item.Item(meta))
    return {each.node: (each.compute_time // 1000, each.memory_time // 1000) for each in costs}
