"""Arrays and frames as checked tables of numbers, and results in the form that was given."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cellfield.core.arrays import Floats
from cellfield.core.errors import InputError, nearest_choice
from cellfield.core.frames import as_array, collected, column_labels, is_frame, with_columns


def as_numeric_table(data: Any, role: str) -> tuple[Floats, list[str] | None]:
    """The (rows, columns) values of an array or a frame, and any names. Errors call it by its `role`.

    One dimension is one column. A blank is NaN, and so is an infinity.
    """
    names = None
    if is_frame(data):
        labels = column_labels(data)
        if len(set(labels)) < len(labels):
            raise InputError(f"{role} has two columns of one name.")
        # As in scikit-learn, pandas's default labels 0, 1, 2 are no names.
        names = labels if all(isinstance(label, str) for label in labels) else None
        frame = collected(data)
        columns = [_as_floats(frame[label], f'{role}: column "{label}"') for label in labels]
        values = np.column_stack(columns) if columns else np.empty((0, 0))
    else:
        values = _as_floats(data, role)
    if values.ndim == 1:
        values = values[:, None]
    if values.ndim != 2 or not values.shape[1]:
        raise InputError(f"{role} must be a table of rows and columns, but its shape is {values.shape}.")
    infinite = np.isinf(values)
    return np.where(infinite, np.nan, values) if infinite.any() else values, names


def complete_rows(values: Floats) -> Floats:
    """The rows that have no blank."""
    return np.asarray(values[~np.isnan(values).any(axis=1)])


def column_places(
    role: str, shape: tuple[int, ...], own: Sequence[str] | None, wanted: Sequence[str] | None, n_wanted: int
) -> list[int]:
    """Where a table's columns are the wanted ones: by name, or in order if either side has no names."""
    if wanted is None or own is None:
        if shape[-1] != n_wanted:
            hint = " Give a single row as [[a, b, ...]]." if (shape[0], shape[-1]) == (n_wanted, 1) else ""
            raise InputError(f"{role} has {shape[-1]} columns, but {n_wanted} are needed.{hint}")
        return list(range(n_wanted))
    places = {name: place for place, name in enumerate(own)}
    for name in wanted:
        if name not in places:
            spare = sorted(set(own) - set(wanted))
            raise InputError(f'{role} has no column "{name}". {nearest_choice(name, spare)}'.strip())
    return [places[name] for name in wanted]


def in_form_of(data: Any, values: Floats, names: Sequence[str] | None) -> Any:
    """`values`, whose columns are `names`, in the type, shape and column order of `data`."""
    if not is_frame(data):
        return values.reshape(np.shape(data))
    labels = column_labels(data)
    is_named = names is not None and set(names) == set(labels)
    return with_columns(data, dict(zip(names if names and is_named else labels, values.T, strict=True)))


def _as_floats(data: Any, role: str) -> Floats:
    try:
        array = as_array(data)
        if array.dtype.kind not in "mMc":  # Times and complex numbers would be cast without complaint.
            return array.astype(float, copy=False)
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"{role} does not hold plain numbers. For files, and for tables with times or cell names, "
        "use cellfield.compare."
    )
