"""What to try, by the trouble and the framework. None stands for any other framework."""

_TF_DATA = (
    "End the `tf.data` pipeline with `prefetch(tf.data.AUTOTUNE)`, give `map` "
    "`num_parallel_calls`, and `cache` what does not change."
)
_BESIDE_A_PEER = "Compare it with a normal host: `xfleet merge` writes one trace of the two."

_ADVICE: dict[str, dict[str | None, str]] = {
    "input": {
        "jax": "Load the next batches in another thread or process while the step runs, and "
        "`jax.device_put` them ahead of time.",
        "tensorflow": _TF_DATA,
        "pytorch": "Give the `DataLoader` more `num_workers`, and `pin_memory=True`.",
        None: "Load the next batches in another thread or process while the step runs.",
    },
    "compiling": {
        "jax": "Keep the shapes, dtypes and static arguments the same from call to call, by "
        "padding if need be, and warm up before you profile. `jax_explain_cache_misses` says what "
        "changed.",
        "tensorflow": "Keep the shapes the same from call to call, pass tensors and not Python "
        "numbers, and warm up before you profile.",
        None: "Keep the shapes the same from call to call, and warm up before you profile.",
    },
    "checkpoint": {
        "jax": "Save in the background, as Orbax's `AsyncCheckpointer` does, or less often.",
        "tensorflow": "Save less often, or in the background with "
        "`tf.train.CheckpointOptions(enable_async=True)`.",
        None: "Save in the background, or less often.",
    },
    "dispatch": {
        "jax": "Give the devices more work for each call: put the whole step under one `jax.jit`, "
        "put its arguments on the devices once, and do not wait for results in the loop.",
        "keras": "Give each call more work: a larger batch, `steps_per_execution`, or "
        "`jit_compile=True`.",
        "tensorflow": "Give each call more work: put the whole step in one `tf.function`, with "
        "`jit_compile=True` if it compiles, or use a larger batch.",
        "pytorch": "Give each launch more work: `torch.compile`, CUDA graphs, or a larger batch.",
        None: "Give each call more work: fewer and larger ops, or a larger batch.",
    },
    "python": {None: "Make that code faster, or run it beside the step and not between steps."},
    "waiting": {
        "jax": "Fetch results and call `block_until_ready` less often, to let the host run ahead.",
        None: "Fetch results and wait for other hosts less often, so that the host runs ahead.",
    },
    "untraced": {
        "jax": "Wrap the code around the step in `jax.profiler.TraceAnnotation`, or record with "
        "`python_tracer_level=1`, to see what runs.",
        "tensorflow": "Wrap the code around the step in `tf.profiler.experimental.Trace`, or "
        "record with `python_tracer_level=1`, to see what runs.",
        "pytorch": "Wrap the code around the step in `torch.profiler.record_function`, or record "
        "with `with_stack=True`, to see what runs.",
        None: "Annotate the code around the step, to see what runs.",
    },
    "transfer": {
        None: "Keep that data on the device if it fits, copy less of it, or start the copy "
        "earlier so that it runs under compute.",
    },
    "collective": {
        "jax": "Send less, with another sharding or 16-bit gradients, or let XLA's latency-hiding "
        "scheduler run collectives under compute.",
        None: "Send less, with 16-bit gradients or a larger batch, or overlap it with compute.",
    },
    "late peers": {
        None: "See what the last worker does before that: `xfleet merge` shows hosts together."
    },
    "pipeline": {
        None: "That is mostly a pipeline's bubble: even out its stages, or use more microbatches."
    },
    "compute-bound op": {None: "It can only gain from less arithmetic, or from narrower types."},
    "memory-bound op": {
        None: "Move fewer bytes: narrower types, a layout that needs no transpose, or fusing it "
        "with its neighbours."
    },
    "op far from its peak": {
        None: "It is far from both peaks. Try larger shapes that are multiples of 128, or 16 bits."
    },
    "op": {None: "Start there: make it smaller, run it less often, or use narrower types."},
    "minor op": {None: "Leave it for later: it is a small part of the step."},
    "memory": {
        "jax": "Recompute activations with `jax.checkpoint`, donate arguments, shard more, or use "
        "a smaller batch.",
        "tensorflow": "Use mixed precision, `tf.recompute_grad`, or a smaller batch.",
        None: "Recompute activations, shard more, or use a smaller batch.",
    },
    "slow_host": {None: _BESIDE_A_PEER},
    "slow_device": {None: "See what that device is given to do that its peers are not."},
    "hardware": {
        None: "Check its clocks, temperature and power limit, and what else runs there. If the job "
        "gives it no more data than the others, replace it."
    },
    "slow_group": {None: "Move layers, or other work, from that stage to the others."},
    "slow_link": {
        None: "Test the links between those workers, and check that the group is laid out over "
        "hosts and switches as the others are."
    },
    "imbalance": {
        None: "Give each worker as much to do, by packing or bucketing the data by length. If the "
        "cause is a pause, such as garbage collection, have all take it in the same step."
    },
    "outlier_step": {None: _BESIDE_A_PEER},
    "odd steps": {None: "Hold it against a normal step: `xfleet merge --steps` cuts them out."},
}


def advice(trouble: str, framework: str | None) -> str:
    options = _ADVICE[trouble]
    closest = [framework, "tensorflow" if framework == "keras" else None, None]
    return next(options[each] for each in closest if each in options)
