"""Any number of performance measurement (PM) files in XML, as one table."""

from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import polars as pl

from cellfield.core.errors import InputError
from cellfield.core.wording import counted
from cellfield.tables.formats.distributions import Distribution
from cellfield.tables.formats.pm_schemas import READERS, ObjectValues
from cellfield.tables.formats.temporary_files import NewFile, hash_buckets, spill_to_disk
from cellfield.tables.headers import fold
from cellfield.tables.table import BATCH_ROWS, Table

# When no counter is asked for by name, this many values are kept, to show what the files hold.
PREVIEW_VALUES = 500_000
# The columns that are no counters.
KEYS = ["time", "end", "period_s", "site", "cell"]


class Measurements:
    """Gathers the counters of any number of files into one table, with a row for each object and period.

    Only the counters whose folded names are `wanted` keep their values, so only their objects have rows.
    Those that are also `extra` add values to such rows, but no rows.
    """

    def __init__(self, wanted: Collection[str], extra: Collection[str]) -> None:
        self._wanted, self._extra = wanted, extra
        self._files: list[str] = []
        self._is_kept: dict[str, bool] = {}
        self._forms: dict[str, Distribution] = defaultdict(Distribution)
        # The bins that wanted names could stand for, by their counter's folded name.
        self._bins: dict[str, set[int]] = defaultdict(set)
        for name in wanted:
            for cut in range(max(len(name.rstrip("0123456789")), len(name) - 8), len(name)):
                self._bins[name[:cut]].add(int(name[cut:]))
        self._prefixes: dict[tuple[str, str], str] = {}  # by site and time
        self._namesakes: set[str] = set()  # sites that only their prefixes tell apart
        self._lengths: set[str] = set()
        self._rows: list[tuple[str | None, ...]] = []
        self._frames: deque[pl.DataFrame] = deque()
        self._times, self._texts = (pl.Categorical(pl.Categories.random()) for _ in range(2))
        self._n_values = self._n_suspect = 0

    def read(self, path: Path, name: str, root: str) -> None:
        """Add a file, whose root element is a key of `READERS`."""
        self._files.append(name)
        try:
            for result in READERS[root](path):
                if not self._wanted and self._n_values > PREVIEW_VALUES:
                    return
                self._add(result)
        except (ValueError, OverflowError) as error:
            raise InputError(f"Cannot read {name}: {error}.") from None

    def tables(self, notes: list[str], new_file: NewFile) -> list[Table]:
        """The table, or none if no file was read."""
        if not self._files:
            return []
        name = self._files[0] if len(self._files) == 1 else f"the set of {len(self._files):,} XML files"
        if not self._is_kept:
            raise InputError(f"There are no measurements in {name}.")
        if self._n_suspect:
            notes.append(f"{counted(self._n_suspect, 'result')} marked as suspect counted as unknown.")
        self._flush()
        columns = {counter: self._columns(counter) for counter in self._is_kept}
        used = {c: self._wanted_among(own) for c, own in columns.items() if self._is_kept[c]}
        kept = [counter for counter, names in used.items() if names]
        extra = [counter for counter in kept if used[counter] <= set(self._extra)]
        buckets = hash_buckets([self._frames], "time")
        batches = (_pivot_counters(self._own_rows(values, kept, extra), kept) for (values,) in buckets)
        values = {
            header: value if counter in kept else pl.lit(None, pl.String)
            for counter, own in columns.items()
            for header, value in own.items()
        }
        table = Table.of(
            name, spill_to_disk(batches, new_file).select(*KEYS, *(v.alias(h) for h, v in values.items()))
        )
        return [replace(table, is_merged=len(self._files) > 1, has_periods=len(self._lengths) > 1)]

    def _wanted_among(self, headers: Collection[str]) -> set[str]:
        return {name for name in map(fold, headers) if not self._wanted or name in self._wanted}

    def _columns(self, counter: str) -> dict[str, pl.Expr]:
        """A counter as a column, or as one for each of its bins."""
        form, text, stem = self._forms[counter], pl.col(counter), fold(counter)
        asked = self._bins.get(stem, set())
        if form.has_lists:
            # Left whole, the list 1,234 would pass for a number.
            single = {counter: pl.when(~text.str.contains(",")).then(text)} if form.has_plain_numbers else {}
            return single | form.columns(counter, asked)
        # A lone 0 is also a compressed distribution that is empty, if the bin's name is no other counter's.
        if asked and not form.has_plain_numbers and not stem[-1].isdigit():
            others = set(map(fold, self._is_kept))
            return {counter: text} | form.columns(counter, [n for n in asked if f"{stem}{n}" not in others])
        return {counter: text}

    def _own_rows(self, values: pl.DataFrame, kept: list[str], extra: list[str]) -> pl.DataFrame:
        """The values of the objects that are cells, under names that are unique."""
        values = values.filter(pl.col("counter").is_in(kept))
        if extra and len(self._lengths) == 1:  # Otherwise a KPI may be due when the states are not.
            values = values.filter(~pl.col("counter").is_in(extra).all().over(KEYS))
        if self._namesakes:
            is_shared = pl.col("site").is_in(list(self._namesakes)) & (pl.col("prefix") != "")
            start = pl.when(is_shared).then(pl.format("{},", "prefix")).otherwise(pl.lit(""))
            values = values.with_columns(pl.concat_str(start, name).alias(name) for name in ("site", "cell"))
        return values.drop("prefix")

    def _add(self, result: ObjectValues) -> None:
        n_before, ids = len(self._rows), (*result.period, result.site, result.cell, result.prefix)
        for counter, text in result.values:
            name = f"{counter}_2" if counter in KEYS else counter
            known = None if result.suspect or text in ("", "NIL", "NULL") else text.replace(", ", ",")
            if (kept := self._is_kept.get(name)) is None:
                kept = self._is_kept[name] = bool(self._wanted_among([name])) or fold(name) in self._bins
                if known and not kept:
                    self._forms[name].add(known)  # So that messages can offer its bins.
            if kept:
                self._rows.append((*ids, name, known))
                if known:
                    self._forms[name].add(known)
                self._n_values += 1 + text.count(",")
        if len(self._rows) > n_before:
            self._n_suspect += result.suspect
            self._lengths.add(result.period[2])
            # An element that only moved to another subnetwork never reports from both at once.
            if self._prefixes.setdefault((result.site, result.period[0]), result.prefix) != result.prefix:
                self._namesakes.add(result.site)
        if len(self._rows) >= BATCH_ROWS:
            self._flush()

    def _flush(self) -> None:
        schema = dict.fromkeys([*KEYS, "prefix", "counter", "value"], pl.String)
        frame = pl.DataFrame(self._rows, schema, orient="row")
        # Times have their own codes, by which the rows are split into buckets.
        others = pl.exclude("time", "value").cast(self._texts)
        self._frames.append(frame.with_columns(pl.col("time").cast(self._times), others))
        self._rows = []


def _pivot_counters(values: pl.DataFrame, counters: Collection[str]) -> pl.DataFrame:
    """A row for each object and period, from a row for each value."""
    values = values.unique(keep="last", maintain_order=True)
    values = values.sort(pl.col("value").is_null(), maintain_order=True)
    # A counter that comes again with another value goes in a second row, and is judged as any repeat is.
    values = values.with_columns(pl.int_range(pl.len()).over(*KEYS, "counter").alias(" copy"))
    frame = values.pivot("counter", index=[*KEYS, " copy"], values="value")
    blanks = [pl.lit(None, pl.String).alias(name) for name in set(counters) - set(frame.columns)]
    return frame.with_columns(blanks).select(*KEYS, *counters)
