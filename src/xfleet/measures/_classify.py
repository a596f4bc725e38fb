"""Which op an event is, if it is one."""

import re
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from xfleet.hlo import HloProtoMap, Module, UnknownModuleError, instructions_of
from xfleet.measures import _names as names
from xfleet.measures._sweep import SpanType
from xfleet.xspace import Kind, Line, Plane


class Role(StrEnum):
    COMPUTE = "compute"
    COLLECTIVE = "collective"
    TRANSFER = "transfer"  # A copy, or the wait for one.
    HOST = "host"  # Holds a step up only while no op is running.
    WAIT = "wait"  # Contains other work, or waits for it.


class Op(NamedTuple):
    module: str | None
    name: str
    category: str
    role: Role


BARRIER = "barrier-cores"
_KERNEL_NUMBERING = re.compile(r"(fusion\w*?|^wrapped_\w+?)(_\d+)*(\.kd)?$")
_NUMBERING = re.compile(r"(\.(\d+|clone|remat\d*))+$")


def family(name: str) -> str:
    """An op's name without the number that XLA gives it afresh at each compilation."""
    return _KERNEL_NUMBERING.sub(r"\1", _NUMBERING.sub("", name))


def without_program_id(module: str | None) -> str:
    return re.sub(r"\(\d+\)$", "", module or "")


def is_device(plane: Plane) -> bool:
    return plane.name.startswith("/device:") or is_helper(plane)


def is_helper(plane: Plane) -> bool:
    """Whether it is a part of a chip, or of the links between chips."""
    return names.HELPER_PLANE.search(plane.name) is not None


def is_marker(kind: Kind) -> bool:
    """The runtime has roots of its own, such as `FunctionRun`, which only starts a graph."""
    stats = kind.signature.stats
    return "step_num" in stats or ("_r" in stats and not names.RUNTIME_SPAN.search(kind.name))


def is_runtime_thread(line: Line) -> bool:
    return names.RUNTIME_THREAD.match(line.name) is not None


@lru_cache(1 << 14)
def framework_of(name: str) -> str | None:
    """If it is the span with which some framework runs a program."""
    return next((key for key, span in names.FRAMEWORK_SPANS.items() if span.match(name)), None)


def op_lines(device: Plane) -> tuple[list[Line], bool]:
    """The lines of a device that hold its ops, and whether those are kernels, which never nest."""
    if streams := [line for line in device.lines if line.name.startswith("Stream #")]:
        return streams, True
    if xla := [line for line in device.lines if line.name in ("XLA Ops", "Sparse Core Ops")]:
        return xla, False
    others = [line for line in device.lines if not names.DERIVED_LINE.fullmatch(line.name)]
    return others, device.name.startswith("/device:GPU")


def device_op(kind: Kind, modules: HloProtoMap) -> Op:
    name = kind.display_name or kind.name.partition(" = ")[0].removeprefix("%")
    return _hlo_op(kind, name, modules)


def kernel_op(kind: Kind, modules: HloProtoMap) -> Op:
    hlo_op = str(kind.label("hlo_op") or "")
    is_copy = "memcpy_details" in kind.signature.stats or names.COPY_KERNEL.match(kind.name)
    # Inside a command buffer, only the kernel's name says what runs.
    if hlo_op and not hlo_op.startswith("command_buffer"):
        op = _hlo_op(kind, hlo_op, modules)
    elif found := names.TF_OP.fullmatch(str(kind.label("tf_op") or kind.label("level 0") or "")):
        op = Op(None, found[1], found[2], _role(found[2]))
    elif (cpu_op := kind.label("cpu_op")) and not _is_collective_kernel(kind.name):
        op = Op(None, str(cpu_op), "cpu_op", Role.COMPUTE)
    else:
        category = "memcpy" if is_copy else "kernel"
        op = Op(module_of(kind, modules)[0], kind.name, category, _role(kind.name))
    if _is_collective_kernel(kind.name):
        return op._replace(role=Role.COLLECTIVE)
    return op._replace(role=Role.TRANSFER) if is_copy and op.role == Role.COMPUTE else op


@lru_cache(1 << 14)
def _is_collective_kernel(name: str) -> bool:
    """Many ops share a kernel, whose name may have a thousand letters."""
    return bool(names.COLLECTIVE_KERNEL.search(name) and not names.FUSED_KERNEL.match(name))


def host_op(kind: Kind, modules: HloProtoMap) -> tuple[Op | None, SpanType]:
    name = kind.name
    if "correlation_id" in kind.signature.stats:  # The launch of a kernel, not the kernel.
        return None, SpanType.RUNTIME
    if (category := kind.constants.get("cat")) and not is_marker(kind):
        return _pytorch_op(name, str(category))
    if (hlo_op := kind.label("hlo_op")) and not name.startswith("end: "):
        op = _hlo_op(kind, str(hlo_op), modules)
        is_container = names.CONTAINER_OP.match(op.category)
        return op._replace(role=Role.WAIT) if is_container else op, SpanType.OP
    if found := names.TF_OP.fullmatch(name):
        role = Role.WAIT if names.WAITING_TF_OP.fullmatch(found[2]) else _role(found[2])
        return Op(None, found[1], found[2], role), SpanType.OP
    if name.startswith("Iterator::"):
        return Op(None, name, "Dataset", Role.HOST), SpanType.OP
    if is_marker(kind):
        return None, SpanType.MARKER
    if names.COMPILING_SPAN.fullmatch(name):
        return Op(None, name, "compile", Role.HOST), SpanType.RUNTIME
    role = Role.WAIT if names.WAITING_WORD.search(name) else Role.HOST
    if role == Role.HOST and names.PYTHON_BUILTIN.match(name):  # Its caller says more than `sum`.
        return None, SpanType.PYTHON
    if name.startswith("$"):
        return Op(None, name[1:], "python", role), SpanType.PYTHON
    if names.RUNTIME_SPAN.search(name) or "tf_function_call" in kind.signature.stats:
        return None, SpanType.RUNTIME
    return Op(None, name, "annotation", role), SpanType.ANNOTATION


def _pytorch_op(name: str, category: str) -> tuple[Op | None, SpanType]:
    """Unlike an XSpace, its trace says what each event is."""
    role = Role.WAIT if names.WAITING_WORD.search(name) else Role.HOST
    if name.startswith("gloo:"):  # Which runs on the CPU, where NCCL's span only launches.
        return Op(None, name, "collective", Role.COLLECTIVE), SpanType.OP
    if category == "cpu_op":
        return Op(None, name, category, Role.COMPUTE), SpanType.OP
    if category == "python_function":
        is_builtin = name.startswith("<built-in") and "sleep" not in name
        return None if is_builtin else Op(None, name, "python", role), SpanType.PYTHON
    if category == "user_annotation" and not name.startswith("nccl:"):
        return Op(None, name, "annotation", role), SpanType.ANNOTATION
    return None, SpanType.RUNTIME


def module_of(kind: Kind, modules: HloProtoMap) -> tuple[str | None, Module | None]:
    """The listed name of an op's module, and the module if the profile has it."""
    name, program_id = kind.label("hlo_module"), kind.label("program_id")
    if not isinstance(program_id, int):
        return None if name is None else str(name), None
    try:
        module = modules.by_program_id(program_id)
    except UnknownModuleError:
        return f"{name or ''!s}({program_id % (1 << 64)})", None
    return module.name, module


def _hlo_op(kind: Kind, name: str, modules: HloProtoMap) -> Op:
    module_name, module = module_of(kind, modules)
    # JAX names an instruction after its own primitive, so the module knows better.
    opcode = module.opcodes.get(name) if module else None
    category = str(kind.label("hlo_category") or opcode or family(name))
    clues = [category, name]
    if module and opcode and opcode.startswith(("async-", "send", "recv")):
        instruction = instructions_of(module.sha256, module.data).get(name)
        clues += filter(None, [instruction and instruction.waits_for])
    role = Role.WAIT if category == "megacore fusion" else _role(*clues)
    return Op(module_name, name, category, role)


@lru_cache(1 << 14)
def _role(*clues: str) -> Role:
    for pattern, role in [
        (names.HOST_TRANSFER, Role.TRANSFER),
        (names.COLLECTIVE_OP, Role.COLLECTIVE),
        (names.ASYNC_COPY, Role.TRANSFER),
    ]:
        if any(map(pattern.match, clues)):
            return role
    return Role.COMPUTE
