"""The names that runtimes give to things. To teach xfleet another runtime, add its names here."""

import re
import sys


def _any_of(*patterns: str, any_case: bool = False) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE if any_case else 0)


def _words(words: str) -> re.Pattern[str]:
    """Finds them in `snake_case`, `CamelCase` and plain text."""
    start, end = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))", r"(?![a-z])"
    return re.compile(f"{start}(?i:{'|'.join(words.split())}){end}")


# Planes and lines.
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
        "reduce-scatter": r"reduce[-_]?scatter|psum_scatter",
        "all-gather": r"gather",
        "all-to-all": r"all[-_]?to[-_]?all",
        "all-reduce": r"reduce|replicasum|^p(sum|max|min)",
        "permute": r"permute",
        "broadcast": r"b(road)?cast",
        "barrier": r"barrier",
        "send-recv": r"sendrecv",  # NCCL's kernel for a send, a receive or an all-to-all.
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
COLLECTIVE_KERNEL = _any_of(
    r"\b[nr]ccl|mscclKernel|nvshmem|deep_ep::|cross_device_reduce|multi_gpu_?barrier|^hcom_",
    r"(?<!sm)all_?(reduce|gather|to_?all)|reduce_?scatter",
    any_case=True,
)
# Inductor names a kernel after the ops that it fused, such as the cast before an all-gather.
FUSED_KERNEL = _any_of(r"triton_(poi|red|per|tem|for)_")
COPY_KERNEL = _any_of(
    r"^mem(cpy|set)|^Copy(Host|Device)To(Host|Device)|^__amd_rocclr_(copy|fill)", any_case=True
)

# Spans on the host.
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
    r"tf\.function-graph_building",
)
EXECUTING_SPAN = _any_of(
    r"(Executable|Executor|SequencingEvent)::(Execute|Enqueue)|State::Process",
    r"^autograd::engine::evaluate_function",
)
FETCHING_SPAN = _any_of(
    r"^np\.asarray\(|^ArrayImpl\.|::(Await|BlockHostUntil|ToLiteral)",
    r"^(cuda|cu|hip)\w+Synchronize$",
)
STEP_CALL_SPAN = _any_of(r"(Pjit|Pmap)Function\((train\w*|\w*step)\)")
TF_INPUT_SPAN = _any_of(r"(^|:)(MultiDevice)?IteratorGetNext\w*(Op::DoCompute)?$")
SAVING_SPAN = _any_of(r":(SaveV2|MergeV2Checkpoints)$", r"torch/serialization\.py\(\d+\): save$")
TF_PYTHON_SPAN = _any_of(r":(Eager)?PyFunc(Stateless)?$")
TF_FUNCTION_SPAN = re.compile(r"EagerExecute: __inference_(\w+?)_\d+|(SessionRun)")

# What the user's annotations and functions are likely to be for.
WAITING_WORD = re.compile(
    r"(?<![a-z])(a?wait(ing)?|barrier|sync|synchronize|block_until_ready|all_?reduce)(?![a-z])",
    re.IGNORECASE,
)
INPUT_WORD = _words(
    r"load(er|ing)? data(set|loader|(?!.?parallel)) inputs? infeed (pre)?fetch read(er)? "
    r"next iterator preprocess\w* augment\w* tokeni[sz]e\w* collate (get|make|sample)_batch"
)
CHECKPOINT_WORD = _words(r"checkpoint\w* ckpt save saving")

# Python's calls. A profile has only the last part of a file's path.
PYTHON_BUILTIN = re.compile(r"\$(builtins|<unknown>|time) (?!sleep$)")
PYTHON_FRAME = re.compile(r"\$(\w+)\.py:(\d+) (.*)")
PYTORCH_FRAME = re.compile(r"([^()]+)\.py\((\d+)\): (.*)")  # This has the package too.
PYTORCH_WRAPPER_PATH = _any_of(r"(^|-packages/)(torch|numpy|multiprocessing)/")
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
FRAMEWORK_SPANS = {
    "pytorch": _any_of(r"^aten::|^ProfilerStep#"),
    "jax": _any_of(r"^(Pjit|Pmap)Function|^ExecuteReplicated"),
    "keras": _any_of(r"^(train|test|predict)_function$|^(one|multi)_step_on_(iterator|data)"),
    "tensorflow": _any_of(r"^Eager(Kernel)?Execute|^ExecutorState::|^(Function|Session)Run"),
}
PYTORCH_TYPE_BYTES = {
    name: size
    for size, some in {
        1: "Bool Byte Char Float8_e4m3fn Float8_e5m2",
        2: "BFloat16 Half Short",
        4: "Float Int",
        8: "ComplexFloat Double Long",
    }.items()
    for name in some.split()
}
LOST_EVENTS = _any_of(r"\bdrop(ped|s)?\b|overflow|buffers? (is |are |was )?full", any_case=True)
