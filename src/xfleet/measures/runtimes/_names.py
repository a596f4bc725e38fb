"""The names that runtimes and profilers give to things. To add a runtime, add its rows here."""

import re
import sys
from functools import lru_cache

from xfleet.measures.runtimes._marks import serving_mark
from xfleet.xspace import HOST_PLANE, Kind, Line, Plane


def _any_of(*patterns: str, any_case: bool = False) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE if any_case else 0)


def _words(words: str) -> re.Pattern[str]:
    """Finds them in `snake_case`, `CamelCase` and plain text."""
    start, end = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))", r"(?![a-z])"
    return re.compile(f"{start}(?i:{'|'.join(words.split())}){end}")


# Planes and lines.
DEVICE_PLANE = "/device:"
DEVICE_NUMBER = re.compile(r":(\d{1,9})$")
STEP_LINE = "Steps"
MODULE_LINE = "XLA Modules"
OP_LINE = "XLA Ops"
FRAMEWORK_OP_LINE = "Framework Ops"
SCOPE_LINE = "Framework Name Scope"
TRACEME_LINE = "XLA TraceMe"
ANY_OP_LINE = "(XLA|TensorFlow|Framework) Ops"
ANY_SCOPE_LINE = r"\w+ Name Scope"
TF_DATA_THREAD = "tf_data"  # The start of its name.
TF_DATA_CONSUMER = "get_next"  # In the name of the one that the step waits for.
# A part of a chip, or of the links between chips.
HELPER_PLANE = _any_of(r"SparseCore|^/device:(CUSTOM|TPU_NON_CORE)|^#Chip")
RUNTIME_THREAD = _any_of(
    "tf_|pjrt|tfrt|py_xla|xla|llvm|Host Threads|EventFD|switchto|collective_ops|Threadpool",
    any_case=True,
)
# Profilers work these out from the others. Counting them would count the time twice.
DERIVED_LINE = _any_of(
    r"(Sparse Core )?Steps|(XLA|Sparse Core) Modules|XLA TraceMe|Async XLA Ops",
    r"(TensorFlow|Framework) (Ops|Name Scope)|Source code|Launch Stats.*|_?[Cc]ounters?_?",
)

# Stats of a plane.
DEVICE_TYPE, GPU_NAME = "device_type_string", "gpu_device_name"
VENDOR, NVIDIA = "device_vendor", "Nvidia"
COMPUTE_CAPABILITY = ("compute_cap_major", "compute_cap_minor")
CORE_COUNT, CORE_DETAILS = "core_count", "core_details"
PEAK_TERAFLOPS, PEAK_GIGABYTES = "peak_teraflops_per_second", "peak_hbm_bw_gigabytes_per_second"
MEMORY_SIZE, MEMORY_BANDWIDTH = "memory_size", "memory_bandwidth"

# Stats of an event: those that tie it to others.
STEP_NUMBER, STEP_NAME, GROUP_ID = "step_num", "step_name", "group_id"
CORRELATION_ID, RUN_ID, TF_RUN_ID = "correlation_id", "run_id", "id"
PRODUCER_ID, CONSUMER_ID = "_p", "_c"
DEVICE_ORDINAL = "device_ordinal"
# Those that say what it is.
HLO_OP, HLO_MODULE, HLO_CATEGORY, PROGRAM_ID = "hlo_op", "hlo_module", "hlo_category", "program_id"
TF_OP_STAT, OLDER_TF_OP_STAT, TF_FUNCTION_CALL = "tf_op", "level 0", "tf_function_call"
COPY_DETAILS, COUNTER_VALUE = "memcpy_details", "counter_value"
# Those that say what it costs.
DEVICE_OFFSET, DEVICE_DURATION = "device_offset_ps", "device_duration_ps"
FLOPS, MODEL_FLOPS, BYTES_ACCESSED = "flops", "model_flops", "bytes_accessed"
MEMORY_ACCESSES, HBM_SPACE = "memory_access_breakdown", 1
# An allocator's.
ALLOCATOR_NAME, INDEX_ON_HOST = "allocator_name", "index_on_host"
ALLOCATED, RESERVED, AVAILABLE = "bytes_allocated", "bytes_reserved", "bytes_available"
_GPU_ALLOCATOR = re.compile(r"GPU_(\d+)_bfc|gpu_async_(\d+)")

# PyTorch's stats, categories and prefixes.
PYTORCH_CATEGORY, PYTORCH_LAUNCHER, PYTORCH_DTYPE = "cat", "cpu_op", "dtype"
PYTORCH_OP, PYTORCH_CALL, PYTORCH_ANNOTATION = "cpu_op", "python_function", "user_annotation"
OLD_PYTORCH_OP, PYTORCH_KERNEL = "Operator", "kernel"
INPUT_SHAPES, SHAPE = "Input Dims", re.compile(r"\[([\d, ]{1,200})\]")
INPUT_TYPES, INPUT_STRIDES, INPUT_VALUES = "Input type", "Input Strides", "Concrete Inputs"
SEQUENCE_NUMBER, FORWARD_THREAD, CALL_STACK = "Sequence number", "Fwd thread id", "Call stack"
LAUNCHED_KERNEL, GRAPH_LABEL, GRAPH_PHASE = "kernel", "name", "autograd_phase"
MODULE_FRAME, MEMORY_EVENT = "nn.Module: ", "[memory]"
CAPTURE_MARK = re.compile(r"capture_(\d{1,9})_[A-Z]+")
# An allocation's.
TOTAL_ALLOCATED, TOTAL_RESERVED = "Total Allocated", "Total Reserved"
ADDRESS, BYTES, DEVICE_ID, DEVICE_KIND, CPU_KIND = "Addr", "Bytes", "Device Id", "Device Type", 0
ALLOCATING_OP = re.compile(r"aten::(empty\w*|new_empty\w*|resize_\w*|_to_copy|clone)$")
COLLECTIVE_NAME, GROUP_RANKS, GROUP_SIZE = "Collective name", "Process Group Ranks", "Group size"
ELEMENTS_IN, ELEMENTS_OUT = "In msg nelems", "Out msg nelems"
GLOO_SPAN, GLOO_SEND, NCCL_SPAN = "gloo:", "gloo:send", "nccl:"
PROFILER_OVERHEAD, NOT_OVERHEAD = "overhead", re.compile("(?i)loading|buffer full|compil")
FRAMEWORK_OP = re.compile("aten::")
KNOWN_HOST_CATEGORY = _any_of(
    r"cpu_op|user_annotation|python_function|overhead|(\w+_)?(runtime|driver)|collective_comm",
    r"cpu_instant_event|external_correlation",
    any_case=True,
)
# Whatever one of these launches is a collective.
COLLECTIVE_CALL = _any_of(r"record_param_comms|nccl:|_?c10d(_functional)?::|symm_mem::(?!fused)")
COPYING_OPS = frozenset({"aten::copy_", "aten::_to_copy", "aten::to", "aten::contiguous"})
FETCHING_OP = _any_of(r"aten::(item|_local_scalar_dense|is_nonzero)$")
DATA_LOADER = re.compile(r"enumerate\(DataLoader\)#")
OPTIMIZER_STEP = re.compile(r"Optimizer\.step#")
FUSABLE_OPTIMIZER = re.compile(r"Optimizer\.step#(Adam|AdamW|SGD|Adagrad)\.step")
FUSED_UPDATE = re.compile(r"_fused_(adam|sgd|adagrad)")
DYNAMO_SPAN = re.compile(r"(dynamo|entire_\w+_compile|.* \(dynamo_timed\))$")
COMPILED_SPAN = re.compile(r"Torch-Compiled Region|CompiledFunction|## Call CompiledFxGraph")
BACKWARD_SPAN = re.compile(r"autograd::engine::evaluate_function")
UNNUMBERED_NODE = _any_of(BACKWARD_SPAN.pattern, "torch::autograd::AccumulateGrad")
REENTRANT_NODE = re.compile("Checkpoint")
BACKWARD_NODE = re.compile(r"(\w+?)Backward\w*$")
# An op, a kernel or a module that updates the weights.
OPTIMIZER_OP = _any_of(
    r"_fused_(adam|sgd|adagrad)|_foreach_(addcdiv|lerp)|aten::(addcdiv|lerp)_|FusedAdam|AdamFunctor",
    r"jit_(apply_(grad|update)|optimi[sz]er)",
)
# A weaker sign of the same, since clipping the gradients uses such kernels too.
OPTIMIZER_KERNEL = _any_of(r"multi_tensor_apply|triton_for_fused|optimizer|adam", any_case=True)

# What Nsight Systems' exports have besides.
NVTX_SCOPE, MAIN_THREAD, WHOLE_GRAPH = "scope", "main_thread", re.compile(r"CUDA graph -?\d+$")
NVTX_XLA_MODULE, SIDE_PROCESS = "XlaModule", "side_process"

# Calls of a GPU's runtime, anywhere in their name.
GRAPH_LAUNCH, KERNEL_LAUNCH = re.compile("GraphLaunch"), re.compile(r"Launch\w*Kernel")
BEGIN_CAPTURE, END_CAPTURE = re.compile("StreamBeginCapture"), re.compile("StreamEndCapture")
SYNC_CALL = _any_of(r"[Ss]ynchroni[sz]e|(Queue|Event)(Finish|Wait)$|Memcpy(WithStream)?$")
EVENT_SYNC, FREE_CALL = "Event", "Free"
DEVICE_SYNCS = ("DeviceSynchronize", "CtxSynchronize", "ThreadSynchronize", FREE_CALL)
BLOCKING_FREE, STREAM_WAIT = re.compile(r"Free(Host|_v2)?$"), re.compile("StreamWaitEvent")
ALLOCATING_CALL = _any_of(
    r"Malloc|Free(Host|Async)?$|Host(Alloc|Register)|^cuMem(Alloc|Create|Map|Unmap|Release|SetAcc)",
    r"(Module|Library)Load",
)

# HLO.
HLO_ASSIGNMENT = " = "
HLO_OPERAND = re.compile(r"%([\w.-]+)")
FIRST_HLO_OPERAND = re.compile(r" = .*?%([\w.-]+)")
ASYNC_START, ASYNC_DONE = "-start", "-done"
POINT_TO_POINT_OPCODES = ("send", "recv")
ASYNC_OPCODES = ("async-", *POINT_TO_POINT_OPCODES)  # Prefixes.
BARRIER, MEGACORE_FUSION, COMMAND_BUFFER = "barrier-cores", "megacore fusion", "command_buffer"
CUSTOM_CATEGORY, TPU_PRODUCT = "custom", "convolution"  # Anywhere in a category.
REMATERIALIZED = "rematted_computation"  # In the name that JAX gives an op.
JAX_MODULES = ("jit_", "pjit_", "pmap_")  # Prefixes.
_NUMBERING = re.compile(r"(\.(\d+|clone|remat\d*))+$")

# Ops, by the start of their name or category.
COLLECTIVE_OP = _any_of(
    r"(ragged[-_]|horovod|collective|nccl)?(all[-_]?(reduce|gather|to[-_]?all)|reduce[-_]?scatter)",
    r"collective[-_]?(permute|broadcast|reduce|gather|bcast)|crossreplicasum|[nr]ccl",
    r"(psum|pmax|pmin|ppermute)(?![a-z])|(send|recv)(-done)?(\.\d+)?$",
    r"async-collective-(start|done)|barrier-cores",
    any_case=True,
)
# Anywhere in a collective's name. The first that fits wins.
COLLECTIVE_KINDS = {
    kind: _any_of(pattern, any_case=True)
    for kind, pattern in {
        "other": r"userbuffers_pu(sh|ll)",  # Their sends and receives are steps of a ring.
        "reduce-scatter": r"reduce[-_]?scatter|psum_scatter",
        "gather": r"^(c10d::|nccl:|gloo:)?gather_?$",
        "all-gather": r"gather",
        "all-to-all": r"all[-_]?to[-_]?all|ep::.*(dispatch|combine)",
        "reduce": r"^(c10d::|nccl:|gloo:)?_?reduce(_oop)?_?$|Kernel_Reduce_",
        "all-reduce": r"reduce|replicasum|^p(sum|max|min)",
        "permute": r"permute",
        "broadcast": r"b(road)?cast",
        "barrier": r"barrier",
        # NCCL has one kernel for a send, a receive and an all-to-all.
        "send-recv": r"sendrecv|::coalesced",
        "send": r"send",
        "recv": r"recv",
    }.items()
}
HOST_TRANSFER = _any_of(r"host( (send|recv)|$)|infeed|outfeed")
ASYNC_COPY = _any_of(r"(copy|async|slice|dynamic-(update-)?slice)-(start|update|done)")
CONTAINER_OP = _any_of(r"(while|call|conditional|megacore fusion)$")
TF_OP = re.compile(r"([A-Za-z0-9._][\w./>-]*):([A-Z_]\w*)")
WAITING_TF_OP = _any_of(
    r"(Stateful)?PartitionedCall|(Stateless)?(While|If|Case)|RemoteCall|_(Host)?Recv|_?XlaRun",
    r"XlaLaunch|(MultiDevice)?IteratorGetNext\w*",
)

# GPU kernels, anywhere in their name.
AMD_KERNEL_SUFFIX = ".kd"
_KERNEL_NUMBERING = re.compile(r"(fusion\w*?|^wrapped_\w+?)(_\d+)*(\.kd)?$")
COMMUNICATION_KERNEL = _any_of(
    r"\b[nr]ccl|mscclKernel|nvshmem|cross_device_reduce|multi_gpu_?barrier|^hcom_",
    r"(deep_ep|dpsk::ep)::(intranode|internode|elastic|legacy)(?!.*get_dispatch_layout)",
    r"userbuffers_|wait_signal_kernel|one_?shot_all|quickreduce",
    any_case=True,
)
# The threads of one GPU reduce and gather too.
COLLECTIVE_WORD = _any_of(
    r"(?<!sm)(?<!block)(?<!block_)(?<!warp)(?<!warp_)all_?(reduce|gather|to_?all)|reduce_?scatter",
    any_case=True,
)
# Inductor names a kernel after the ops that it fused, such as the cast before an all-gather.
FUSED_KERNEL = _any_of(r"triton_(poi|red|per|tem|for)_")
LIBRARY_OP = _any_of(FRAMEWORK_OP.pattern, FUSED_KERNEL.pattern)  # These wait for no other rank.
MATRIX_KERNEL = _any_of(r"gem[mv]|nvjet|cutlass|cublas|cudnn|Cijk_|matmul|splitk", any_case=True)
FLOAT32_KERNEL = re.compile(
    r"^(?!.*(fp16|bf16|half|bfloat)).*(sgemm|scudnn|f32f32_f32f32|_engine\w*<float|Cijk_\w{9}_SB?_)"
)
TF32_KERNEL = _any_of(r"tf32|tensorop_s1688(gemm|[dw]grad|fprop)_(?!b?f16)", r"Cijk_\w+_S_MX_")
TF32_DEFAULT_KERNEL = _any_of(r"gemm_fusion|triton_gemm|tensorop|nvjet")  # Given float32.
LAYOUT_KERNEL = _any_of(r"nchwToNhwc|nhwcToNchw|batched_transpose|transpose_NCHW", any_case=True)
ATTENTION_KERNEL = _any_of(r"attn|attention|flash|fmha|prefill|decode", any_case=True)
COPY_KERNEL = _any_of(
    r"^mem(cpy|set)|^Copy(Host|Device)To(Host|Device)|^__amd_rocclr_(copy|fill)", any_case=True
)

# Spans on the host.
TF_GRAPH_RUN, TF_EXECUTOR = "FunctionRun", "ExecutorState::Process"
THUNK_EXECUTOR = "ThunkExecutor::Execute"
TF_DATA_CATEGORY = "Dataset"
TF_ITERATOR, TF_DATA_FUNCTION = "Iterator::", "InstantiatedCapturedFunction::"  # Prefixes.
ITERATOR = _any_of(DATA_LOADER.pattern, TF_ITERATOR)
OP_END = "end: "  # A prefix.
RUNTIME_SPAN = _any_of(
    r"\w::[A-Z~]|\b[A-Z]\w*::\w",  # A C++ method, unlike a user's `data::load`.
    r"^end: |^(Pjit|Pmap|Jax)\w*Function|^PJRT_|^(Batched)?DevicePut|^Eager[A-Z]|^TFE?_",
    r"^(Function|Session)Run|^Executor[A-Z]|^Memory(Dea|A)llocation$|^MemCpy|(Produce|Consume)$",
    r"^Wait for \w+ holds$|^np\.asarray\(|^shard_args$|^ParseArguments$|XLA GPU module$",
    r"^(RecordUsage|ThenExecuteCallback|ValidateInputTypeAndPlacement|TraceContext)$",
    r"-(graph_building|(not)?traced)$|^(tf\.constant|convert_to_tensor)$|^(cu|hip)[A-Z]",
    r"^RemoteCall|^ArrayImpl\.|^ParallelFor$|^cpp_pjit_|^ExecuteReplicated\.",
    # The TPU's.
    r"PjRt|^TfrtTpu|^(Xla)?(De)?[Ll]inearize|^(Parallel)?Transpose$",
    r"^(H2D|D2H|D2D|\S+Memcpy) Dispatch$",
    r"^LoadProgram|^(Un)?[Mm]apDmaBuffer|EnqueueProgram$|^EnqueueContinuationProgram$",
    r"^(CompleteCallbacks|ReadSyncFlag|Acquire semaphore|ScheduleWork)$|^MutexLock|^Handle input",
    r"^Release semaphore$|^(DCE|async-collective-fusion)$|^LSRAv2 ",
)
COMPILING_SPAN = _any_of(
    r"backend_compile\w*|lower_sharding_computation|trace_to_jaxpr\w*|XlaCompiler::Compile\w*",
    r"tf\.function-graph_building|XlaCompile",
    DYNAMO_SPAN.pattern,
)
EXECUTING_SPAN = _any_of(
    r"(Executable|Executor|SequencingEvent)::(Execute|Enqueue)|State::Process",
    r"^autograd::engine::evaluate_function",
)
LAUNCHING_SPAN = _any_of(r"^(Pjit|Pmap)Function\(", r"Executable::Execute", r"^ExecuteReplicated")
FETCHING_SPAN = _any_of(
    r"^np\.asarray\(|^ArrayImpl\.|::(Await|BlockHostUntil|ToLiteral)",
    r"^(cuda|cu|hip)\w+Synchronize$|\bblock_until_ready$|^wait for a result \(inferred\)$",
)
PROFILER_FRAME = re.compile(
    r"torch/(profiler/profiler|autograd/profiler)\.py\(\d+\): (st|_transit)"
)
PROGRAM_CALL = re.compile(r"(?:Pjit|Pmap)Function\((?:jit\()?(\w+)")
STEP_CALL_SPAN = _any_of(r"(Pjit|Pmap)Function\((train\w*|\w*step)\)")
LOADING_SPAN = _any_of(
    r"(^|:)(MultiDevice)?IteratorGetNext\w*(Op::DoCompute)?$", r"DataLoader\)#\w*Iter\.__next__$"
)
LOADER_WITH_WORKERS = re.compile("_MultiProcessingDataLoaderIter")
SAVING_SPAN = _any_of(r":(SaveV2|MergeV2Checkpoints)$", r"torch/serialization\.py\(\d+\): save$")
TF_PYTHON_SPAN = _any_of(r":(Eager)?PyFunc(Stateless)?$")
TF_FUNCTION_SPAN = re.compile(r"EagerExecute: __inference_(\w+?)_\d+|(SessionRun)")

# What the user's annotations and functions are likely to be for.
WAITING_WORD = re.compile(
    r"(?<![a-z])(a?wait(ing)?|barrier|sync|synchronize|block_until_ready|all_?reduce)(?![a-z])",
    re.IGNORECASE,
)
_SURE_INPUT = (
    r"load(er|ing)? data(set|loader|(?!.?parallel)) infeed prefetch reader iterator preprocess\w* "
    r"augment\w* tokeni[sz]e\w* collate (get|make|sample|next|fetch|read|input)_?batch\w*"
)
SURE_INPUT_WORD = _words(_SURE_INPUT)
# The further words may mean other things, as in `fetch_metrics` or `prepare_inputs`.
INPUT_WORD = _words(f"{_SURE_INPUT} inputs? fetch read next")
TRAINING = _words(r"(pre|re|p)?train\w*")
CHECKPOINT_WORD = _words(r"checkpoint\w* ckpt save saving")
# FSDP names its spans after modules, and activations are checkpointed to save memory.
MISLEADING_WORDS = _any_of(
    r"^FSDP::.*|checkpoint_?(wrap|function)|(activation|gradient)\w?[ _]?checkpoint",
    r"torch\.utils\.checkpoint.*",
    any_case=True,
)
# Other things are saved too, as in `save_predictions`.
SURE_CHECKPOINT = _any_of(
    SAVING_SPAN.pattern, r"(?i:checkpoint|ckpt|save_?(model|state|weights|params|pretrained))"
)

# Python's calls. A profile has only the last part of a file's path.
PYTHON_CALL = "$"  # A prefix.
PYTORCH_BUILTIN = re.compile(r"<built-in(?!.*sleep)", re.DOTALL)
PYTHON_BUILTIN = re.compile(r"\$(builtins|<unknown>|time) (?!sleep$)")
PYTHON_FRAME = re.compile(r"\$(\w+)\.py:(\d+) (.*)")
PYTORCH_FRAME = re.compile(r"([^()]+)\.py\((\d+)\): (.*)")  # This has the package too.
PYTORCH_WRAPPER_PATH = _any_of(r"(^|-packages/)(torch|numpy|multiprocessing)/")
# Nor do these hold a line that a user could change.
GENERATED_PATH = _any_of(r"(^|-packages/)triton/|torchinductor|inductor_cache|torch_compile_cache")
STANDARD_PATH = _any_of(r"(^|/lib/python[\d.]+/)(?P<module>\w+)(/|$)")
FRAMEWORK_FILES = frozenset(
    """api array array_constructors array_creation array_methods core dispatch einsum functions
    indexing lax lax_numpy linalg pjit pxla reductions slicing tensor_contractions tree tree_util
    ufunc_api ufuncs def_function execute polymorphic_function iterator_ops ops array_ops
    math_ops""".split()
)
# Users name files so too. There, a function that is named for input or checkpoints is theirs.
COMMON_FILES = frozenset({"api", "core", "functions", "ops"})
# Not the user's, but they may call the user's code.
WRAPPER_FILES = (
    sys.stdlib_module_names
    | {"profiler", "traceback_util", "traceback_utils", "__init__"}
    | set(
        """fromnumeric numeric multiarray shape_base _methods _arraypad_impl _arraysetops_impl
        _function_base_impl _npyio_impl _shape_base_impl""".split()  # NumPy's.
    )
) - FRAMEWORK_FILES

# Frameworks. The first that a host shows is its own.
JAX = "jax"
FRAMEWORK_SPANS = {
    "pytorch": _any_of(r"^aten::|^ProfilerStep#|^autograd::"),
    JAX: _any_of(r"^(Pjit|Pmap)Function|^ExecuteReplicated"),
    "keras": _any_of(r"^(train|test|predict)_function$|^(one|multi)_step_on_(iterator|data)"),
    "tensorflow": _any_of(r"^Eager(Kernel)?Execute|^ExecutorState::|^(Function|Session)Run"),
}
PYTORCH_TYPE_BYTES = {
    name: size
    for size, types in {
        1: "Bool Byte Char Float8_e4m3fn Float8_e5m2 Float8_e4m3fnuz Float8_e5m2fnuz "
        "Float8_e8m0fnu Float4_e2m1fn_x2",
        2: "BFloat16 Half Short",
        4: "Float Int",
        8: "ComplexFloat Double Long",
    }.items()
    for name in types.split()
}

# What profilers say when they lose events.
LOST_EVENTS = _any_of(r"\bdrop(ped|s)?\b|overflow|buffers? (is |are |was )?full", any_case=True)


def is_device(plane: Plane) -> bool:
    return plane.name.startswith(DEVICE_PLANE) or HELPER_PLANE.search(plane.name) is not None


def is_pytorch_host(plane: Plane) -> bool:
    """Only Kineto gives each kind a category. Any annotation may have a stat of that name."""
    is_host = len(plane) > 0 and not is_device(plane)
    return is_host and any(PYTORCH_CATEGORY in kind.constants for kind in plane.kinds.alike[0])


def is_pytorch_op(kind: Kind) -> bool:
    return kind.constants.get(PYTORCH_CATEGORY) in (PYTORCH_OP, OLD_PYTORCH_OP)


def is_chip(plane_name: str) -> bool:
    return plane_name.startswith(DEVICE_PLANE) and not HELPER_PLANE.search(plane_name)


def has_dropped_events(plane: Plane) -> bool:
    has_notice = is_device(plane) and "Trace Buffers Dropped" in plane.kinds.names
    return has_notice or bool(plane.stats.get("dropped_traces"))


def is_marker(kind: Kind) -> bool:
    """The runtime has roots of its own, such as `FunctionRun`, which only starts a graph."""
    stats = kind.signature.stats
    return STEP_NUMBER in stats or ("_r" in stats and not RUNTIME_SPAN.search(kind.name))


def is_serving_mark(kind: Kind) -> bool:
    return serving_mark(kind.name) is not None


def op_lines(device: Plane) -> tuple[list[Line], bool]:
    """The lines of a device that hold its ops, and whether those are kernels, which never nest."""
    if streams := [line for line in device.lines if line.name.startswith("Stream #")]:
        return streams, True
    if xla := [line for line in device.lines if line.name in (OP_LINE, "Sparse Core Ops")]:
        return xla, False
    others = [line for line in device.lines if not DERIVED_LINE.fullmatch(line.name)]
    return others, device.name.startswith("/device:GPU")


@lru_cache(1 << 14)
def framework_of(name: str) -> str | None:
    """If it is the span with which some framework runs a program."""
    return next((key for key, span in FRAMEWORK_SPANS.items() if span.match(name)), None)


def family(name: str) -> str:
    """An op's name without the number that XLA gives it afresh at each compilation."""
    return _KERNEL_NUMBERING.sub(r"\1", _NUMBERING.sub("", name))


@lru_cache(1 << 12)
def without_program_id(module: str | None) -> str:
    return re.sub(r"\(\d+\)$", "", module or "")


@lru_cache(1 << 14)
def is_collective_kernel(name: str) -> bool:
    """Many ops share a kernel, whose name may have a thousand letters."""
    has_a_sign = COMMUNICATION_KERNEL.search(name) or COLLECTIVE_WORD.search(name)
    return bool(has_a_sign and not FUSED_KERNEL.match(name))


def plane_of_allocator(allocator: str, index_on_host: int) -> str | None:
    if gpu := _GPU_ALLOCATOR.fullmatch(allocator):
        return f"/device:GPU:{gpu[1] or gpu[2]}"
    if index_on_host >= 0 and "host" not in allocator:
        return f"/device:TPU:{index_on_host}"
    return HOST_PLANE if "cpu" in allocator.lower() else None


def marker_name(kind: Kind) -> str:
    if kind.name == "TraceContext":  # As older Keras calls them all.
        return str(kind.label("graph_type") or kind.label(STEP_NAME) or kind.name)
    return str(kind.label(STEP_NAME) or kind.name) if kind.name.isdigit() else kind.name


def tf_python_call(kind: Kind) -> str | None:
    return kind.name if TF_FUNCTION_CALL in kind.signature.stats else None


def tf_eager_call(kind: Kind) -> str | None:
    found = TF_FUNCTION_SPAN.fullmatch(kind.name)
    return found[1] or found[2] if found else None


def tf_graph_run(kind: Kind) -> str | None:
    return kind.name if kind.name == TF_GRAPH_RUN else None


def is_launch(kind: Kind) -> bool:
    """For a host's span: whether it launches a kernel, after which it may be named."""
    return CORRELATION_ID in kind.signature.stats


def is_numbered_step(kind: Kind) -> bool:
    return STEP_NUMBER in kind.signature.stats


def is_whole_step(kind: Kind) -> bool:
    """A marker, or a call that is named like a step."""
    return is_numbered_step(kind) or bool(STEP_CALL_SPAN.fullmatch(kind.name))


def hlo_op_name(kind: Kind) -> str:
    """A TPU's event is named with its whole line of HLO."""
    return kind.display_name or kind.name.partition(HLO_ASSIGNMENT)[0].removeprefix("%")


def stated_scope(kind: Kind, of_hlo: str | None) -> str | None:
    """An op's name in the framework. The event's stats win over the HLO."""
    stated = str(kind.label(TF_OP_STAT) or "")
    if stated and not stated.startswith("XlaModule"):
        return re.sub(r":\w*$", "", stated) or of_hlo
    return of_hlo or str(kind.label("name") or kind.label(NVTX_SCOPE) or "") or None


def stated_source(kind: Kind) -> str | None:
    """As `file:line`."""
    source = kind.constants.get("source")
    return re.sub(r"(:\d+):\d+$", r"\1", source) if isinstance(source, str) else None
