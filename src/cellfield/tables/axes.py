"""Which snapshot and which cell each row belongs to."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import tzinfo
from typing import NamedTuple

import numpy as np
import polars as pl

from cellfield.arrays import Bools, Ints
from cellfield.errors import InputError
from cellfield.tables.headers import examples
from cellfield.tables.source import Source
from cellfield.tables.stamps import JOINER, parse_stamps
from cellfield.tables.timeline import make_timeline

MAX_CELL_SNAPSHOTS = 2_000_000_000
# Past this size, a grid that is less than 1% full means that a wrong column was named.
SPARSE_GRID_ALLOWED = 10_000_000
_TOTAL = re.compile(r"(?i)((grand |sub)?totals?|sum|summary|average|合计|总计|汇总):?")


class Ids(NamedTuple):
    """The time and cell codes of some rows, and whether those rows hold values or only blanks."""

    time: Ints
    cell: Ints
    filled: bool


class Axes:
    """The snapshots and cells that a set of rows spans. Titles, totals and footers belong to none.

    Attributes:
        column_of: each cell code's place in `cells`, or -1.
        rows_of: (time codes, 2) as `Timeline.rows`, or -1.
    """

    def __init__(
        self,
        ids: Sequence[Ids],
        stamps: list[str],
        names: list[str],
        source: Source,
        zone: tzinfo | None,
        notes: list[str],
    ) -> None:
        is_cell = np.array([bool(name) and not _TOTAL.fullmatch(name) for name in names])
        seen = np.zeros((2, len(stamps)), dtype=bool)
        for time, cell, filled in ids:
            time = _beside_valid(time, cell, is_cell)
            # Most exports repeat a time in many rows on end.
            seen[int(filled), np.concatenate([time[:1], time[1:][time[1:] != time[:-1]]])] = True
        used = sorted(np.flatnonzero(seen.any(axis=0)), key=stamps.__getitem__)
        parsed = parse_stamps([stamps[code] for code in used], source.day_first, notes)
        self.day_first = parsed.day_first
        times = {code: time for code, time in zip(used, parsed.values, strict=True) if time is not None}
        _check_times(
            (stamps[code] for code in used if code not in times and seen[1, code]), bool(times), source
        )

        is_time: Bools = np.isin(np.arange(len(stamps)), list(times))
        n_rows = is_cell * sum(
            np.bincount(_beside_valid(cell, time, is_time), minlength=len(names)) for time, cell, _ in ids
        )
        present = {names[code] for code in np.flatnonzero(n_rows)}
        # One file may write 12 where another writes 12.0.
        merged = {name: name[:-2] for name in present if name.endswith(".0") and name[:-2] in present}
        merged |= _respelt(ids, names, present, notes)
        self.cells = _in_natural_order(present - set(merged))
        column = {name: number for number, name in enumerate(self.cells)}
        self.column_of = np.array([column.get(merged.get(name, name), -1) for name in names], dtype=np.int32)

        offset_s = source.settled.utc_offset_s if source.settled else None
        self.timeline = make_timeline(list(times.values()), zone, int(n_rows.max()), notes, offset_s)
        self.rows_of = np.full((len(stamps), 2), -1)
        self.rows_of[list(times)] = self.timeline.rows
        self.shape = (len(self.timeline.times), len(self.cells))
        self.size = self.shape[0] * self.shape[1]
        if self.size > min(MAX_CELL_SNAPSHOTS, max(SPARSE_GRID_ALLOWED, 100 * int(n_rows.sum()))):
            raise InputError(
                f"{n_rows.sum():,} rows spread over {self.shape[0]:,} times and {self.shape[1]:,} cells. "
                f"That is less than 1% full, or more than {MAX_CELL_SNAPSHOTS:,} in all. "
                "Check --time and --cell."
            )


def _check_times(unread: Iterable[str], any_read: bool, source: Source) -> None:
    """Refuse stamps that were meant as times. Words alone are labels, as in a row of totals."""
    texts = [text.replace(JOINER, " ") for text in unread if text]
    damaged = [text for text in texts if re.search(r"\d", text) and not _TOTAL.match(text)]
    if damaged or (texts and not any_read):
        raise InputError(
            f'--time: "{source.time}" holds {examples(damaged or texts)}, which is neither a date with its '
            "year nor a whole number. A separate date and hour go as --time Date,Hour."
        )
    if not any_read:
        raise InputError(f'No row has both a time in "{source.time}" and a cell in "{source.cell}".')


def _respelt(ids: Sequence[Ids], names: list[str], present: set[str], notes: list[str]) -> dict[str, str]:
    """Ids that are another id in a different case, unless the two mostly report side by side."""
    if len(set(map(str.casefold, present))) == len(present):
        return {}
    groups = defaultdict(list)
    for name in sorted(present):
        groups[name.casefold()].append(name)
    doubtful = np.array([len(groups.get(name.casefold(), ())) > 1 for name in names])
    times: dict[str, set[int]] = defaultdict(set)
    for time, cell, _ in ids:
        rows = pl.DataFrame({"cell": cell, "time": time}).filter(doubtful[cell])
        for code, seen in rows.group_by("cell").agg("time").iter_rows():
            times[names[code]].update(seen)
    merged = {
        other: first
        for first, *others in groups.values()
        for other in others
        if 2 * len(times[first] & times[other]) <= min(len(times[first]), len(times[other]))
    }
    if merged:
        other, first = next(iter(merged.items()))
        notes.append(f'Ids that only change case, such as "{first}" and "{other}", were read as one cell.')
    return merged


def _beside_valid(codes: Ints, partners: Ints, is_valid: Bools) -> Ints:
    """The codes whose partners are valid."""
    if len(codes) and not is_valid[partners.min() : int(partners.max()) + 1].all():
        codes = codes[is_valid.take(partners)]
    return codes


def _in_natural_order(names: set[str]) -> tuple[str, ...]:
    """Sorted with the numbers in them by value."""
    texts = pl.DataFrame({"name": list(names)}, {"name": pl.String})
    padded = pl.first().str.replace_all(r"\d+", "\x01" + "0" * 24 + "${0}\x01")
    return tuple(
        texts.sort(padded.str.replace_all(r"\x010*(\d{24,}\x01)", "\x01${1}"), "name")["name"].to_list()
    )
