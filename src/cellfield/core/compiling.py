"""Compiling kernels with Numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from cellfield.core.kernel_cache import keep_compiled

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Enough to vectorise sums. The flags that assume away NaN and infinity are left out.
_OPTIONS = {
    "nogil": True,
    # A call may be linked to either of two copies of the callee, whose rounding differs. Which one depends on
    # what came from the cache, so the first run would differ from the next.
    "forceinline": True,
    "no_cfunc_wrapper": True,  # It is never called, and takes time to compile.
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
}


def kernel(function: _Function) -> _Function:
    """Compile on first use and keep the result on disk. The code runs without the GIL."""
    return _compiled(function)


def inline_kernel(function: _Function) -> _Function:
    """A small kernel that is folded into its callers from the start, so that their loops still vectorise."""
    return _compiled(function, inline="always")


def _compiled(function: _Function, **options: Any) -> _Function:
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    keep_compiled(dispatcher)
    return cast(_Function, dispatcher)
