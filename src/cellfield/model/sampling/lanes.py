"""Snapshots cut into blocks, and transposed so that each snapshot is one lane of a SIMD vector."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from cellfield.core.arrays import Floats, Ints
from cellfield.core.errors import InputError
from cellfield.core.simd import WIDTH
from cellfield.parallel.threads import map_threads

# A block holds about this many values for each step field, in no more than this many lanes.
_BLOCK_VALUES, _MAX_LANES = 2**17, 512


class StepFields(Protocol):
    """(T, N, q - 1) step fields: an array, or anything that computes a slice of one."""

    def __len__(self) -> int: ...
    def __getitem__(self, rows: slice, /) -> Floats: ...


def check_field_shape(fields: Floats, n_nodes: int, n_states: int) -> None:
    """Refuse step fields that are not (T, N, q - 1)."""
    if not isinstance(fields, np.ndarray):
        raise InputError(f"Step fields must be a NumPy array, not {type(fields).__name__}.")
    if fields.shape[1:] != (shape := (n_nodes, n_states - 1)):
        raise InputError(f"Each row of step fields must have the shape {shape}, not {fields.shape[1:]}.")


def block_rows(n_nodes: int, lanes_per_row: int = 1) -> int:
    """The number of rows in a block. It must not depend on the threads, as each block has its own seed."""
    lanes = np.clip(_BLOCK_VALUES // max(n_nodes, 1) // WIDTH * WIDTH, WIDTH, _MAX_LANES)
    return max(int(lanes) // lanes_per_row, 1)


def for_blocks(work: Callable[[slice], None], n_rows: int, size: int) -> None:
    """Call `work` on each slice of `size` rows, on threads."""
    for _ in map_threads(work, [slice(first, min(first + size, n_rows)) for first in range(0, n_rows, size)]):
        pass


def empty_vectors(*shape: int) -> Floats:
    """Float32 (*shape, WIDTH) for random access, in which no vector straddles two cache lines."""
    size = int(np.prod(shape)) * WIDTH
    spare = np.empty(size + WIDTH, np.float32)
    return spare[-spare.ctypes.data // 4 % WIDTH :][:size].reshape(*shape, WIDTH)


def padded_lanes(count: int) -> int:
    """`count` rounded up to whole vectors."""
    return count + -count % WIDTH


def in_whole_vectors(values: Floats, padding: float = 0) -> Floats:
    """As contiguous float32, with `padding` at the end of the last axis."""
    if not values.shape[-1] % WIDTH:
        return np.ascontiguousarray(values, np.float32)
    padded = np.empty((*values.shape[:-1], padded_lanes(values.shape[-1])), np.float32)
    padded[..., : values.shape[-1]], padded[..., values.shape[-1] :] = values, padding
    return padded


def _padded_indices(count: int) -> Ints:
    """0..count-1, repeated to fill the last vector."""
    return np.arange(padded_lanes(count)) % count


def as_lanes(rows: Any, dtype: Any = np.float32) -> Any:
    """A copy of (T, ...) as (..., lanes), with rows repeated to fill the last vector."""
    filled = rows[_padded_indices(len(rows))] if len(rows) % WIDTH else rows
    return np.array(np.moveaxis(filled, 0, -1), dtype=dtype, order="C")


def as_rows(block: Any, n_rows: int) -> Any:
    """The reverse of `as_lanes`, as a view."""
    return np.moveaxis(block[..., :n_rows], -1, 0)


def take_lanes(block: Any, lanes: Ints) -> Any:
    """A copy of some lanes of a (..., lanes) block, repeated to fill the last vector."""
    return block.take(lanes[_padded_indices(len(lanes))], axis=-1)
