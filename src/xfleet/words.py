"""Numbers, names and lists as they go in sentences."""

import re
from collections.abc import Sequence

_LISTED = 4
_LONGEST_KERNEL = 48
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_KERNEL = re.compile(
    r"(void \S.*[(<]|std::enable_if<|_ZN?\d)|[\w:]+(<.*>)?\(.*(\*|>|::).*\)$|\w{49,}(\.kd)?$"
)
_MANGLED_PART = re.compile(r"L?(\d+)")
# These only apply a function, which is what a person would call them by.
_WRAPPER = re.compile(
    r"elementwise_kernel|reduce_kernel|multi_tensor_apply|(^|::)[Kk](ernel\d*|entry)$"
)
_FUNCTION = re.compile(
    r"(\w*(?:Functor|Ops?\b|_kernel_cuda|_kernel_impl|_kernel\b|gemm|Fwd|Bwd)\w*)"
)
_PLUMBING = re.compile(r"gpu_kernel|^(A|B)?(Unary|Binary)\w*Functor|^ReduceOp$")


def ms(milliseconds: float) -> str:
    places = 0 if milliseconds >= 1000 else 1 if milliseconds >= 10 else 2
    return f"{milliseconds:,.{places}f} ms" if milliseconds >= 0.1 else f"{milliseconds:.2g} ms"


def scaled(amount: float, unit: str) -> str:
    """As in `5.37 GB`."""
    for prefix in ["", *"kMGTP"]:
        if amount < 999.5 or prefix == "P":
            break
        amount /= 1000
    return f"{amount:.3g} {prefix}{unit}"


def listed(items: Sequence[object]) -> str:
    """As in `a, b and c`. A long list is cut short."""
    names = [str(item) for item in items]
    if len(names) > _LISTED + 1:
        names[_LISTED:] = [f"{len(names) - _LISTED:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def first_of(items: Sequence[str], most: int) -> list[str]:
    """If that cuts the list, it ends by saying so."""
    return [*items[:most], f"and {len(items) - most:,} more"] if items[most:] else [*items]


def escaped(text: str) -> str:
    """Names come from files, and must not break a line, reorder it or steer a terminal."""
    return text if text.isprintable() else _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def kernel_name(name: str) -> str:
    """A kernel's name without its types and parameters. Any other name stays as it is."""
    if not _KERNEL.match(name):
        return name
    if name.startswith("_Z"):
        return _demangled(name)
    plain = inner = name.replace("(anonymous namespace)::", "")
    while (shorter := re.sub(r"<[^<>]*>|\([^()]*\)", "", plain)) != plain:
        plain = shorter
    plain = "::".join((plain.split() or [name])[-1].removeprefix("at::native::").split("::")[-2:])
    if _WRAPPER.search(plain):
        functions = _FUNCTION.findall(inner.partition("<")[2])
        if function := next((each for each in functions if not _PLUMBING.search(each)), None):
            return f"{plain}<{_cut(function)}>"
    return _cut(plain)


def _demangled(name: str) -> str:
    """The namespace and the function, which come first, each after its length."""
    parts, at = [], len("_ZN") if name.startswith("_ZN") else len("_Z")
    while length := _MANGLED_PART.match(name, at):
        at = length.end() + int(length[1][:4])
        parts.append(name[length.end() : at])
    return _cut("::".join(parts[-2:]) or name)


def _cut(name: str) -> str:
    """Libraries append a tile's shape, and dozens of options."""
    if len(name) <= _LONGEST_KERNEL:
        return name
    return f"{name[:_LONGEST_KERNEL].rpartition('_')[0] or name[:_LONGEST_KERNEL]}..."


def code(name: str) -> str:
    """A name of the user's or the compiler's. A kernel's can run to thousands of letters."""
    name = kernel_name(name)
    return f"`{name}`" if len(name) <= 140 else f"`{name[:50]}...{name[-80:]}`"


def step_called(name: str) -> str:
    """As in "`train` step". Steps that nobody named are just called `step`."""
    return "step" if name == "step" else f"{code(name)} step"
