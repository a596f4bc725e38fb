"""Which op an event is, if it is one. Everything that goes by names is here."""

import re
from enum import StrEnum
from typing import NamedTuple

from xfleet.hlo import HloProtoMap, Module, UnknownModuleError
from xfleet.measures._sweep import Nature
from xfleet.xspace._model import Kind, Line, Plane


class Role(StrEnum):
    COMPUTE = "compute"
    COLLECTIVE = "collective"
    HOST = "host"  # Holds a step up only while no op is running.
    WAIT = "wait"  # Contains other work, or waits for it.


class Op(NamedTuple):
    module: str | None
    name: str
    category: str
    role: Role


_COLLECTIVE = re.compile(
    r"(ragged[-_]|horovod|collective|nccl)?(all[-_]?(reduce|gather|to[-_]?all)|reduce[-_]?scatter)"
    r"|collective[-_]?(permute|broadcast|reduce|gather|bcast)|crossreplicasum|[nr]ccl"
    r"|(psum|pmax|pmin|ppermute)(?![a-z])|(send|recv)(-done)?(\.\d+)?$",
    re.IGNORECASE,
)
_CONTAINER_OPCODES = frozenset(["while", "call", "conditional"])
_WAITING_TF_OPS = re.compile(
    r"(Stateful)?PartitionedCall|(Stateless)?(While|If|Case)|RemoteCall|_(Host)?Recv|_?XlaRun"
    r"|XlaLaunch|(MultiDevice)?IteratorGetNext\w*"
)
_WAITING_NAME = re.compile(
    r"(?<![a-z])(a?wait(ing)?|barrier|sync|synchronize|block_until_ready|all_?reduce)(?![a-z])",
    re.IGNORECASE,
)
_TF_OP = re.compile(r"([A-Za-z0-9._][\w./>-]*):([A-Z_]\w*)")
_COMPILING = re.compile(
    r"backend_compile\w*|lower_sharding_computation|trace_to_jaxpr\w*|XlaCompiler::Compile\w*"
)
_RUNTIME_NAME = re.compile(
    r"\w::[A-Z~]|\b[A-Z]\w*::\w"  # A C++ method, unlike a user's `data::load`.
    r"|^end: |^(Pjit|Pmap|Jax)\w*Function|^PJRT_|^(Batched)?DevicePut|^Eager[A-Z]|^TFE?_"
    r"|^(Function|Session)Run|^Executor[A-Z]|^Memory(Dea|A)llocation$|^MemCpy|(Produce|Consume)$"
    r"|^Wait for \w+ holds$|^np\.asarray\(|^shard_args$|^ParseArguments$|XLA GPU module$"
    r"|^(RecordUsage|ThenExecuteCallback|ValidateInputTypeAndPlacement|TraceContext)$"
    r"|-(graph_building|(not)?traced)$|^(tf\.constant|convert_to_tensor)$|^(cu|hip)[A-Z]"
    r"|^RemoteCall|^ArrayImpl\.|^ParallelFor$"
)
_PYTHON_BUILTIN = re.compile(r"\$(builtins|<unknown>|time) (?!sleep$)")
_RUNTIME_THREAD = re.compile(
    r"tf_|pjrt|tfrt|py_xla|xla|llvm|Host Threads|EventFD|switchto|collective_ops|Threadpool",
    re.IGNORECASE,
)
# Lines that profilers work out from the others. Counting them would count the time twice.
_DERIVED_LINE = re.compile(
    r"Steps|XLA (Modules|TraceMe)|Async XLA Ops|(TensorFlow|Framework) (Ops|Name Scope)"
    r"|Source code|Launch Stats.*"
)
_KERNEL_NUMBERING = re.compile(r"(fusion\w*?|^wrapped_\w+?)(_\d+)*(\.kd)?$")
_NUMBERING = re.compile(r"(\.(\d+|clone|remat\d*))+$")


def family(name: str) -> str:
    """An op's name without the number that XLA gives it afresh at each compilation."""
    return _KERNEL_NUMBERING.sub(r"\1", _NUMBERING.sub("", name))


def is_device(plane: Plane) -> bool:
    return plane.name.startswith("/device:")


def is_marker(kind: Kind) -> bool:
    return "_r" in kind.signature.stats or "step_num" in kind.signature.stats


def is_runtime_thread(line: Line) -> bool:
    return _RUNTIME_THREAD.match(line.name) is not None


def op_lines(device: Plane) -> tuple[list[Line], bool]:
    """The lines of a device that hold its ops, and whether those are kernels, which never nest."""
    if streams := [line for line in device.lines if line.name.startswith("Stream #")]:
        return streams, True
    if xla := [line for line in device.lines if line.name in ("XLA Ops", "Sparse Core Ops")]:
        return xla, False
    others = [line for line in device.lines if not _DERIVED_LINE.fullmatch(line.name)]
    return others, device.name.startswith("/device:GPU")


def device_op(kind: Kind, modules: HloProtoMap, is_kernel: bool) -> Op:
    if not is_kernel:
        name = kind.display_name or kind.name.partition(" = ")[0].removeprefix("%")
        return _hlo_op(kind, name, modules)
    hlo_op = str(kind.label("hlo_op") or "")
    # Inside a command buffer, only the kernel's name says what runs.
    if hlo_op and not hlo_op.startswith("command_buffer"):
        op = _hlo_op(kind, hlo_op, modules)
    elif found := _TF_OP.fullmatch(str(kind.label("tf_op") or "")):
        op = Op(None, found[1], found[2], _role(found[2]))
    else:
        category = "memcpy" if kind.name.lower().startswith(("memcpy", "memset")) else "kernel"
        op = Op(_module(kind, modules)[0], kind.name, category, _role(kind.name))
    is_nccl = re.search(r"\b[nr]ccl", kind.name)
    return op._replace(role=Role.COLLECTIVE) if is_nccl else op


def host_op(kind: Kind, modules: HloProtoMap) -> tuple[Op | None, Nature]:
    name = kind.name
    if "correlation_id" in kind.signature.stats:  # The launch of a kernel, not the kernel.
        return None, Nature.RUNTIME
    if (hlo_op := kind.label("hlo_op")) and not name.startswith("end: "):
        op = _hlo_op(kind, str(hlo_op), modules)
        return op._replace(role=Role.WAIT) if op.category in _CONTAINER_OPCODES else op, Nature.OP
    if found := _TF_OP.fullmatch(name):
        role = Role.WAIT if _WAITING_TF_OPS.fullmatch(found[2]) else _role(found[2])
        return Op(None, found[1], found[2], role), Nature.OP
    if name.startswith("Iterator::"):
        return Op(None, name, "Dataset", Role.HOST), Nature.OP
    if is_marker(kind):
        return None, Nature.MARKER
    if _COMPILING.fullmatch(name):
        return Op(None, name, "compile", Role.HOST), Nature.RUNTIME
    role = Role.WAIT if _WAITING_NAME.search(name) else Role.HOST
    if role == Role.HOST and _PYTHON_BUILTIN.match(name):  # Its caller says more than `sum` does.
        return None, Nature.PYTHON
    if name.startswith("$"):
        return Op(None, name[1:], "python", role), Nature.PYTHON
    if _RUNTIME_NAME.search(name) or "tf_function_call" in kind.signature.stats:
        return None, Nature.RUNTIME
    return Op(None, name, "annotation", role), Nature.ANNOTATION


def _hlo_op(kind: Kind, name: str, modules: HloProtoMap) -> Op:
    module_name, module = _module(kind, modules)
    # JAX names an instruction after its own primitive, so the module knows better.
    opcode = module.opcodes.get(name) if module else None
    category = str(kind.label("hlo_category") or opcode or family(name))
    return Op(module_name, name, category, _role(category, name))


def _role(*names: str) -> Role:
    return Role.COLLECTIVE if any(map(_COLLECTIVE.match, names)) else Role.COMPUTE


def _module(kind: Kind, modules: HloProtoMap) -> tuple[str | None, Module | None]:
    """The listed name of an op's module, and the module if the profile has it."""
    name, program_id = kind.label("hlo_module"), kind.label("program_id")
    if not isinstance(program_id, int):
        return None if name is None else str(name), None
    try:
        module = modules.by_program_id(program_id)
    except UnknownModuleError:
        return f"{name or ''!s}({program_id % (1 << 64)})", None
    return module.name, module
