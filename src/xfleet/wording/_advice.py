"""What to try, by a finding's reason, evidence and framework. Nothing, if that would be vague."""

import re
from collections.abc import Callable, Sequence

from xfleet import thresholds
from xfleet.analysis import Evidence, Finding

Advice = str | dict[str | None, str]  # By profiler or framework. None is any other.

_TF_DATA = (
    "End the `tf.data` pipeline with `prefetch(tf.data.AUTOTUNE)`, give `map` "
    "`num_parallel_calls`, and `cache` what does not change."
)
_MARK_STEPS: Advice = {
    "nsight": "Put an NVTX range such as `step 7` around each step, or name your own with "
    "`--step_marker`.",
    "jax": "Wrap each step in `jax.profiler.StepTraceAnnotation`.",
    "keras": "Profile with the TensorBoard callback, or wrap each step in "
    "`tf.profiler.experimental.Trace`.",
    "tensorflow": "Wrap each step in `tf.profiler.experimental.Trace`.",
    "pytorch": "Give the profiler a `schedule` and call its `step()` after each step, or name the "
    "spans that mark steps with `--step_marker`.",
    None: "Mark each step for the profiler, with its number.",
}
_COMPARE_HOSTS = "Compare it with a normal host: `xfleet merge` writes one trace of the two."
_COMPARE_RUNS = "Compare it with a healthy run, with `xfleet diff`."
_LAUNCHES_BESIDE_A_GRAPH = 50  # An engine that replays its model still samples with about so many.
_LARGE_BYTES = 10**6  # A collective of less is bound by its latency.
_TILE = 64
_ROOMY = 0.7  # Of a device's memory.
RECORD_AGAIN = "Record again."
RECORD_ALL_HOSTS = "Record all of the job's hosts."

_ADVICE: dict[str, Advice] = {
    "input": {
        "jax": "Load the next batches in another thread or process while the step runs, and "
        "`jax.device_put` them ahead of time.",
        "tensorflow": _TF_DATA,
        None: "Load the next batches in another thread or process while the step runs.",
    },
    "compiling": {
        "jax": "Keep the shapes, dtypes and static arguments the same from call to call, by "
        "padding if need be, and warm up before you profile. `jax_explain_cache_misses` says what "
        "changed.",
        "tensorflow": "Keep the shapes the same from call to call, pass tensors and not Python "
        "numbers, and warm up before you profile.",
        "pytorch": "Warm up before you profile. If it compiles again later, "
        "`TORCH_LOGS=recompiles` "
        "says what changed: pad that input, or mark its size as dynamic.",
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
        None: "Give each call more work: fewer and larger ops, or a larger batch.",
    },
    "python": "",
    "optimizer": "",
    "allocation": "Warm up before you profile. If it still allocates in later steps, keep the "
    "shapes "
    "the same, and do not empty the allocator's cache.",
    "drained": {
        "jax": "Fetch that result a step later, or less often, so that the host runs ahead.",
        None: "Read that value a step later, or less often, so that the host runs ahead.",
    },
    "blocked": "Check what else uses that device, and that the profiler traces it.",
    "waiting": {
        "jax": "Fetch results and call `block_until_ready` less often, to let the host run ahead.",
        None: "Fetch results and wait for other hosts less often, so that the host runs ahead.",
    },
    "untraced": {
        "nsight": "Put NVTX ranges around the code between launches, to see what runs.",
        "jax": "Wrap the code around the step in `jax.profiler.TraceAnnotation`, or record with "
        "`python_tracer_level=1`, to see what runs.",
        "tensorflow": "Wrap the code around the step in `tf.profiler.experimental.Trace`, or "
        "record with `python_tracer_level=1`, to see what runs.",
        "pytorch": "Wrap the code around the step in `torch.profiler.record_function`, or record "
        "with `with_stack=True`, to see what runs.",
        None: "Annotate the code around the step, to see what runs.",
    },
    "communication": {
        "jax": "Send less with another sharding, or let XLA's latency-hiding scheduler run "
        "collectives under compute.",
        None: "Overlap it with compute, and check that this group has the fastest links.",
    },
    "absent_peers": RECORD_ALL_HOSTS,
    "unmatched": "Record all of the job's hosts, over the same steps.",
    "late_peers": "See what the last worker does before that: `xfleet merge` shows hosts together.",
    "pipeline": "Use more microbatches, fewer stages, or a schedule that interleaves them.",
    "compute_bound": "Tuning has little left to gain there: it needs less arithmetic.",
    "memory_bound": "Move fewer bytes: fuse it with its neighbours, or use a layout that needs no "
    "transpose.",
    "far_from_peak": "It is far from both peaks. Try larger shapes that are multiples of 128.",
    "costly": "",
    "unfused": "Fuse them, with `torch.compile` on those modules or with fused kernels for them.",
    "unfused_attention": "Use `scaled_dot_product_attention`. If it does already, "
    "`torch.nn.attention.sdpa_kernel` says why no fused kernel fits its type or mask.",
    "unfused_optimizer": "Update all parameters in one pass, with the optimizer's `fused=True`.",
    "layout": "Keep the model and its input in `torch.channels_last`.",
    "nearly_all_reserved": "The allocator keeps much that it does not use. Set "
    "`PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`, or keep the shapes the same.",
    "minor": "Leave it for later: it is a small part of the step.",
    "nearly_full": {
        "jax": "Recompute activations with `jax.checkpoint`, donate arguments, shard more, or use "
        "a smaller batch.",
        "pytorch": "Recompute activations with `torch.utils.checkpoint`, shard with FSDP, or use "
        "a smaller batch.",
        "tensorflow": "Use mixed precision, `tf.recompute_grad`, or a smaller batch.",
        None: "Recompute activations, shard more, or use a smaller batch.",
    },
    "slow_ops": "Compare it with a normal step: `xfleet merge --steps` cuts them out.",
    "all_ops": "Check its clocks, temperature and power limit, and what else runs there. If the "
    "job gives it no more data than the others, replace it.",
    "other_device": "Run the job on one model of GPU, or give that rank less to do.",
    "more_tokens": "Balance the requests over the ranks by their tokens.",
    # Doubts.
    "repeating_work": _MARK_STEPS,
    "late_start": "Put a barrier after the profiler's start, or record more steps.",
    "profiler_overhead": "Give the profiler a step to warm up, and switch off options that you do "
    "not need.",
    "lost_kernels": "Record again, with a profiler that traces the kernels in graphs.",
    "graph_capture": "Pass the trace in which the graph is replayed.",
    "unknown_events": "",
    "past_the_peak": "Check the device's model. If that is right, the op does less than its shapes "
    "suggest, as a sparse product does.",
    "replay_misfit": "Look at the gaps in its timeline: another process may use the device, or the "
    "profile may lack some of the work.",
    "side_process": "If it is no helper but a job of its own, record it on its own.",
    "hidden_waits": "Record with `jax.profiler` too, which shows them.",
    "whole_graphs": "Record with `nsys profile --cuda-graph-trace node`.",
    "unmatched_capture": "Use the capture trace of this very model and build.",
    "marker_not_found": "Check the pattern against the names in its trace.",
    "missing_ranks": RECORD_ALL_HOSTS,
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
        ["impossible_ends", "clamped_times", "not_measured", "damaged_file"],
        RECORD_AGAIN,
    ),
    "too_many_names": "Keep ids out of the names of annotations, and pass them as arguments.",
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


def _host_work(e: Evidence) -> tuple[Evidence, str]:
    """What the host mainly does, and the names of the spans that it does it in."""
    work = e.get("activity") or next(iter(e.get("activities", ())), e)
    return work, " ".join(work[key]["name"] for key in ("call", "within", "cause") if key in work)


def _for_input(e: Evidence) -> str | None:
    _, names = _host_work(e)
    if "_SingleProcessDataLoaderIter" in names:
        return "Give the `DataLoader` some `num_workers`, so that it loads beside the step."
    if "DataLoaderIter" in names:
        return "Give the `DataLoader` more `num_workers`, or make each sample cheaper to load."
    return None


def _for_launches(e: Evidence) -> str | None:
    if e.get("framework", "pytorch" if "launching" in e else None) != "pytorch":
        return None
    launching = e.get("launching", {})
    graphs = launching.get("graph_launches", 0)
    if graphs and launching.get("launches", 0) < _LAUNCHES_BESIDE_A_GRAPH * graphs:
        return (
            "It replays graphs already, so cut the host's work between them, or overlap it "
            "with the step."
        )
    if not launching.get("launches"):
        return (
            ""
            if launching.get("is_compiled")
            else "Run fewer and larger ops, with `torch.compile` or a larger batch."
        )
    if graphs:
        return "It replays graphs, but launches much outside them. Capture those kernels too."
    if launching.get("is_compiled"):
        return 'Replay the compiled code as CUDA graphs, with `mode="reduce-overhead"`.'
    if e.get("is_serving"):
        return "Replay these steps as CUDA graphs, if the engine can for batches of their size."
    return "Give each launch more work: `torch.compile`, CUDA graphs, or a larger batch."


def _for_optimizer(e: Evidence) -> str | None:
    work, names = _host_work(e)
    can_fuse = e.get("can_fuse_optimizer") and "_fused_" not in names
    if can_fuse and work.get("activity") == "dispatch":
        return "Update all parameters in a few kernels, with the optimizer's `fused=True`."
    return None


def _for_python(e: Evidence) -> str | None:
    return (
        "Let the engine prepare the next step while this one runs." if e.get("is_serving") else None
    )


def _for_blocking(e: Evidence) -> str | None:
    call, op = e["sync"]["call"], e["sync"].get("op", "")
    if op in ("aten::to", "aten::copy_", "aten::_to_copy") or ("Memcpy" in call and not op):
        return (
            "Copy with pinned memory and `non_blocking=True`, and wait only where the result "
            "is needed."
        )
    if "afterwards" in e and not re.search(r"item|is_nonzero|asarray|ArrayImpl", f"{call} {op}"):
        if re.search(r"index|nonzero|masked_select|unique", op):
            return "The size of its result depends on the data. Use a mask, with fixed shapes."
        return "Remove that sync, or move it to where the next step has been launched already."
    return None


def _for_copies(e: Evidence) -> str:
    name = e.get("op", {}).get("name", "")
    if re.search(r"H(to|2)D|HostToDevice|infeed", name):
        pin = "Copy from pinned memory, and start" if "Pageable" in name else "Start"
        return f"{pin} the copy a step earlier, so that it runs under compute."
    if re.search(r"D(to|2)H|DeviceToHost|outfeed", name):
        return "Keep that data on the device, or copy it less often."
    return (
        "Start that copy earlier, or give it more compute to run under." if "-done" in name else ""
    )


def _for_communication(e: Evidence) -> str | None:
    collective = e.get("collective", {})
    if collective.get("kind") == "wait":
        return ""
    is_reduction = collective.get("kind") in ("all-reduce", "reduce-scatter")
    trains = e.get("launching", {}).get("has_backward")
    if collective.get("bytes", _LARGE_BYTES) < _LARGE_BYTES and not e.get("is_serving"):
        return "So little data cannot fill the links. Send fewer such messages, or join them."
    if trains and is_reduction and collective.get("element_bytes") == 4:
        return "Reduce the gradients in 16 bits, or overlap that with the backward pass."
    if e.get("is_serving"):
        return "Spread each replica over fewer ranks, or over faster links."
    return None


def _for_float32(e: Evidence) -> str:
    sixteen_bits, *has_tf32 = e["faster_types"]
    how = {
        "jax": f"Give these ops their operands in {sixteen_bits}.",
        "pytorch": f"Run them in {sixteen_bits}, under `torch.autocast`.",
        None: f"Use the mixed precision policy `mixed_{sixteen_bits}`.",
    }
    if has_tf32 and e.get("framework") == "pytorch":
        flag = "cudnn" if e["op"].get("family") == "convolution" else "cuda.matmul"
        return f"{how['pytorch']} Or let them use TF32: `torch.backends.{flag}.allow_tf32 = True`."
    return _for_framework(how, e.get("framework"))


def _for_misaligned(e: Evidence) -> str:
    padded = -(-e["odd_size"] // _TILE) * _TILE
    return f"Pad that dimension from {e['odd_size']} to {padded}, a multiple of {_TILE}."


def _for_recomputation(e: Evidence) -> str:
    if "fullness" not in e:
        return "If memory allows, checkpoint fewer layers. `profile_memory=True` shows if it does."
    if e["fullness"] < _ROOMY:
        return f"Memory peaks at only {e['fullness']:.0%} of its capacity: checkpoint fewer layers."
    return "Memory is tight, so keep only the products' results, with selective checkpointing."


def _for_unfused(e: Evidence) -> str | None:
    if e.get("launching", {}).get("is_compiled"):
        return "They run outside the compiled code. `TORCH_LOGS=graph_breaks` says if it broke off."
    return None


def _for_far_from_peak(e: Evidence) -> str | None:
    if e.get("is_tiny"):
        return "Each call is too small to fill the device. Use a larger batch, or join the calls."
    if e.get("subject") == "attention":
        return "Compare other kernels for that shape, with `torch.nn.attention.sdpa_kernel`."
    if "subject" in e:
        return ""
    sizes = [size for shape in e["op"].get("shapes", ()) for size in shape]
    return "" if sizes and not any(size % 128 for size in sizes) else None


def _for_compute_bound(e: Evidence) -> str | None:
    return None if e.get("rate", e["op"])["efficiency"] >= thresholds.HEALTHY else ""


def _for_memory_bound(e: Evidence) -> str | None:
    if e.get("subject") == "matmul":
        return (
            "Only fewer bytes would help: a larger batch for each read of the weights, or "
            "narrower weights."
        )
    return "" if "subject" in e else None


def _for_full_memory(e: Evidence) -> str | None:
    if e.get("is_serving"):
        return (
            "An engine fills memory with its cache on purpose. Lower that share only if it "
            "runs out."
        )
    return None


# These come first. Where one returns None, the advice goes by the framework.
_BY_EVIDENCE: dict[str, Callable[[Evidence], str | None]] = {
    "input": _for_input,
    "launches": _for_launches,
    "optimizer": _for_optimizer,
    "python": _for_python,
    "blocked": _for_blocking,
    "drained": _for_blocking,
    "copies": _for_copies,
    "communication": _for_communication,
    "float32": _for_float32,
    "misaligned": _for_misaligned,
    "recomputation": _for_recomputation,
    "unfused": _for_unfused,
    "far_from_peak": _for_far_from_peak,
    "compute_bound": _for_compute_bound,
    "memory_bound": _for_memory_bound,
    "nearly_full": _for_full_memory,
}


def advice_for(finding: Finding) -> str:
    lacks = finding.evidence.get("lacks", ()) if finding.kind == "op" else ()
    launching = finding.evidence.get("launching", {})
    if finding.evidence.get("profiler") and launching.get("graph_launches"):
        lacks = [each for each in lacks if each != "shapes"]  # No op runs while a graph replays.
    return f"{_remedy(finding)} {how_to_record(lacks, finding.evidence.get('profiler'))}".strip()


def how_to_record(lacks: Sequence[str], profiler: str | None) -> str:
    """For a profile that lacks `shapes`, `stacks`, the `capture` of its graphs, or `peaks`."""
    if profiler == "nsight":  # It has no stacks, and nothing gives a graph's kernels their ops.
        lacks = [each for each in lacks if each in ("shapes", "peaks")]
    if "capture" in lacks:
        return (
            "A graph's kernels have no ops, shapes or modules. For those, put a whole capture "
            "trace beside this one, or label them with `mark_kernels`."
        )
    options = {
        "shapes": "`emit_nvtx(record_shapes=True)` for the shapes and FLOPs of PyTorch's ops"
        if profiler == "nsight"
        else "`record_shapes=True` for FLOPs and rates",
        "stacks": "`with_stack=True` for modules and lines",
    }
    wanted = [option for what, option in options.items() if what in lacks]
    sentences = [f"Record with {', and '.join(wanted)}."] if wanted else []
    if "peaks" in lacks:
        sentences.append("This device's peaks are not known: `--devices` gives it a roofline.")
    return " ".join(sentences)


def _remedy(finding: Finding) -> str:
    evidence = finding.evidence
    if finding.reason == "missing_ranks":
        if finding.hosts:
            return "Record again. The view `files` says what is wrong."
        ranks = evidence.get("ranks")
        return f"Record all {ranks:,} ranks." if ranks else RECORD_ALL_HOSTS
    if (
        finding.reason in _BY_EVIDENCE
        and (advice := _BY_EVIDENCE[finding.reason](evidence)) is not None
    ):
        return advice
    # Only one host or device can be blamed on its hardware.
    is_about_many = finding.reason == "all_ops" and finding.kind not in ("slow_host", "slow_device")
    if finding.reason not in _ADVICE or is_about_many:
        return _BY_KIND[finding.kind]
    setting = evidence.get("framework"), evidence.get("profiler")
    return _for_framework(_ADVICE[finding.reason], *setting)


def how_to_settle(finding: Finding) -> str:
    """What to record, to remove a doubt or to make a tentative straggler firm."""
    why = finding.evidence.get("tentative")
    return _for_framework(_ADVICE[why], None) if why else finding.advice


def how_to_mark_steps(framework: str | None, profiler: str | None) -> str:
    return _for_framework(_MARK_STEPS, framework, profiler)


def _for_framework(advice: Advice, framework: str | None, profiler: str | None = None) -> str:
    if isinstance(advice, str):
        return advice
    closest = [profiler, framework, "tensorflow" if framework == "keras" else None]
    return next(advice[each] for each in (*filter(None, closest), None) if each in advice)
