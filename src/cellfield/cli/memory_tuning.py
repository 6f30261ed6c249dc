"""How a command's own process handles memory. The library leaves these settings to its host program."""

import atexit
import ctypes
import gc
import platform

# The numbers of M_TRIM_THRESHOLD, M_MMAP_THRESHOLD and M_ARENA_MAX in glibc's malloc.h, and their values.
_MALLOC_OPTIONS = {-1: 256 * 2**20, -3: 32 * 2**20, -8: 1}


def tune_memory() -> None:
    """Search for garbage less often, and let all threads reuse the memory that any has freed."""
    # At Python's usual rate, the search takes a third of the time that libraries need to load.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if _has_glibc():
        # By default each thread has a heap of its own. That takes more memory, and time to map it.
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def release_freed_memory() -> None:
    """Give the gaps in glibc's heap back to the system. Polars has its own heap, and cannot reuse them."""
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))


def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
