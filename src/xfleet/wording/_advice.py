"""What to try, by a finding's reason and by the framework."""

from xfleet import thresholds
from xfleet.analysis import Finding

Advice = str | dict[str | None, str]  # By framework, where None stands for any other.

_TF_DATA = (
    "End the `tf.data` pipeline with `prefetch(tf.data.AUTOTUNE)`, give `map` "
    "`num_parallel_calls`, and `cache` what does not change."
)
_MARK_STEPS: Advice = {
    "jax": "Wrap each step in `jax.profiler.StepTraceAnnotation`.",
    "keras": "Profile with the TensorBoard callback, or wrap each step in "
    "`tf.profiler.experimental.Trace`.",
    "tensorflow": "Wrap each step in `tf.profiler.experimental.Trace`.",
    "pytorch": "Call the profiler's `step()` after each step.",
    None: "Mark each step for the profiler, with its number.",
}
_COMPARE_HOSTS = "Compare it with a normal host: `xfleet merge` writes one trace of the two."
_COMPARE_RUNS = "Compare it with a healthy run, with `xfleet diff`."
RECORD_AGAIN = "Record again."
RECORD_ALL_HOSTS = "Record all of the job's hosts."

_ADVICE: dict[str, Advice] = {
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
    "launches": {
        "jax": "Give the devices more work for each call: put the whole step under one `jax.jit`, "
        "put its arguments on the devices once, and do not wait for results in the loop.",
        "keras": "Give each call more work: a larger batch, `steps_per_execution`, or "
        "`jit_compile=True`.",
        "tensorflow": "Give each call more work: put the whole step in one `tf.function`, with "
        "`jit_compile=True` if it compiles, or use a larger batch.",
        "pytorch": "Give each launch more work: `torch.compile`, CUDA graphs, or a larger batch.",
        None: "Give each call more work: fewer and larger ops, or a larger batch.",
    },
    "python": "Make that code faster, or run it beside the step and not between steps.",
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
    "copies": "Keep that data on the device if it fits, copy less of it, or start the copy "
    "earlier so that it runs under compute.",
    "communication": {
        "jax": "Send less, with another sharding or 16-bit gradients, or let XLA's latency-hiding "
        "scheduler run collectives under compute.",
        None: "Send less, with 16-bit gradients or a larger batch, or overlap it with compute.",
    },
    "late_peers": "See what the last worker does before that: `xfleet merge` shows hosts together.",
    "pipeline": "It is mostly a pipeline's bubble: even out its stages, or use more microbatches.",
    "compute_bound": "It can only gain from less arithmetic, or from narrower types.",
    "memory_bound": "Move fewer bytes: narrower types, a layout that needs no transpose, or "
    "fusing it with its neighbours.",
    "far_from_peak": "It is far from both peaks. Try larger shapes that are multiples of 128, "
    "or 16 bits.",
    "costly": "Start there: make it smaller, run it less often, or use narrower types.",
    "minor": "Leave it for later: it is a small part of the step.",
    "nearly_full": {
        "jax": "Recompute activations with `jax.checkpoint`, donate arguments, shard more, or use "
        "a smaller batch.",
        "tensorflow": "Use mixed precision, `tf.recompute_grad`, or a smaller batch.",
        None: "Recompute activations, shard more, or use a smaller batch.",
    },
    "slow_ops": "Compare it with a normal step: `xfleet merge --steps` cuts them out.",
    "all_ops": "Check its clocks, temperature and power limit, and what else runs there. If the "
    "job gives it no more data than the others, replace it.",
    # Doubts.
    "no_markers": _MARK_STEPS,
    "no_steps": _MARK_STEPS,
    "work_outside_steps": _MARK_STEPS,
    "nothing_recorded": _MARK_STEPS,
    "runs_ahead": {
        "jax": "If the host runs ahead, end each step with `block_until_ready`.",
        None: "If the host runs ahead, fetch a result at the end of each step.",
    },
    "lost_events": "Record again, with fewer steps.",
    "no_device_ops": "Check that the job uses its devices, and that the profiler may trace them.",
    "stall_outside_steps": "If that recurs, record steps on both sides of it to see what it costs.",
    **dict.fromkeys(
        ["impossible_ends", "clamped_times", "too_many_names", "not_measured", "damaged_file"],
        RECORD_AGAIN,
    ),
    "older_rows": "Run the job again on its profiles.",
    "single_step": f"Record {thresholds.FEWEST_STEPS} steps or more, after warming up.",
    "unshared_steps": "Record the same steps on every host.",
    "other_steps": "Mark the same steps on every host of the job, and trace its devices.",
    "unexplained_wait": "Record all of the job's hosts, and annotate the code around the step.",
    "no_collectives": "If the job has collectives, check that the profiler traces its devices.",
    "much_waiting": _COMPARE_RUNS,
    "few_are_fast": _COMPARE_RUNS,
    # These are also reasons for a straggler to be tentative, as are the rest.
    "few_steps": f"Record {thresholds.FEWEST_STEPS} steps or more.",
    "few_workers": f"Record {thresholds.FEWEST_WORKERS} hosts or more.",
    "unmatched_collectives": "Record all of the job's hosts, over the same marked steps.",
    "unknown_wait": "Check that the profiler traces the job's collectives.",
    "one_stall": "Record more steps, to see if the stall recurs.",
    "one_host_in_stage": "Record again, with another host in that stage.",
    "unlike_groups": "Record more steps.",
    "near_noise": "Record more steps.",
}
# For a straggler whose reason has no advice of its own.
_BY_KIND = {
    "slow_host": _COMPARE_HOSTS,
    "outlier_step": _COMPARE_HOSTS,
    "slow_device": "See what that device is given to do that its peers are not.",
    "slow_group": "Move layers, or other work, from that stage to the others.",
    "slow_link": "Test the links between those workers, and check that the group is laid out over "
    "hosts and switches as the others are.",
    "imbalance": "Give each worker as much to do, by packing or bucketing the data by length. If "
    "the cause is a pause, such as garbage collection, have all take it in the same step.",
}


def advice_for(finding: Finding) -> str:
    evidence = finding.evidence
    if finding.reason == "missing_ranks":
        if finding.hosts:
            return "Record again. The view `files` says what is wrong."
        ranks = evidence.get("ranks")
        return f"Record all {ranks:,} ranks." if ranks else RECORD_ALL_HOSTS
    # Only one host or device can be blamed on its hardware.
    is_about_many = finding.reason == "all_ops" and finding.kind not in ("slow_host", "slow_device")
    if finding.reason not in _ADVICE or is_about_many:
        return _BY_KIND[finding.kind]
    return _for_framework(_ADVICE[finding.reason], evidence.get("framework"))


def how_to_settle(finding: Finding) -> str:
    """What to record, to remove a doubt or to make a tentative straggler firm."""
    why = finding.evidence.get("tentative")
    return _for_framework(_ADVICE[why], None) if why else finding.advice


def how_to_mark_steps(framework: str | None) -> str:
    return _for_framework(_MARK_STEPS, framework)


def _for_framework(advice: Advice, framework: str | None) -> str:
    if isinstance(advice, str):
        return advice
    closest = [framework, "tensorflow" if framework == "keras" else None, None]
    return next(advice[each] for each in closest if each in advice)
