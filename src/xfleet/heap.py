"""What malloc does with the gaps that NumPy's arrays leave, often a quarter of a job's memory."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # Of glibc's `mallopt`.
_SETTINGS = {
    # Else each thread keeps gaps that no other can use, and `release` cannot give them all back.
    _ARENA_MAX: 1,
    # From this size NumPy asks for huge pages, which are cheap to get anew.
    _MMAP_THRESHOLD: 4 << 20,
    # The next file reuses what this one has freed, and saves a fault for each page.
    _TRIM_THRESHOLD: 32 << 20,
}


def tune() -> None:
    """For a process of our own, before it starts a thread."""
    if platform.libc_ver()[0] == "glibc":
        for setting, value in _SETTINGS.items():
            ctypes.CDLL(None).mallopt(setting, value)


def release() -> None:
    """Gives the gaps back to the system. It takes milliseconds, and so does filling them again."""
    import pyarrow as pa  # A command that only prints its help imports this module too.

    pa.system_memory_pool().release_unused()
