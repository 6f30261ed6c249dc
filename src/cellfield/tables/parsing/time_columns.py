"""Finding the columns that together give a row's time, such as a date and an hour."""

import re

import numpy as np
import polars as pl

from cellfield.tables.headers import find, require_parts
from cellfield.tables.parsing.ids import as_text, trimmed
from cellfield.tables.parsing.timestamps import JOINER, NO_DAY, has_date
from cellfield.tables.table import Table
from cellfield.tables.vocabulary import CELL_IDS, header_for, means

_TEXTS_EXAMINED = 200
# 14, 14:00, 2 pm, 14h or 1400.
_TIME_OF_DAY = rf"(?i)({NO_DAY})?([01]?\d|2[0-4])([:.h]\d.*| ?[ap]m|h)?|\d{{3,4}}"
_AFTER_MIDNIGHT = r"[ T](?!0?0:00|12:00(:00)? ?AM)\d\d?:\d\d"


def time_columns(time: str, table: Table) -> list[str]:
    """The columns that `Source.time` names. A date alone gains its hour's column, and an hour its date's."""
    headers = require_parts(time, table.headers, "time", table.name)
    if len(headers) == 1:
        return _with_date_or_hour(headers[0], table)
    # The date goes first, in whichever order the columns were named.
    return sorted(headers, key=lambda header: not any(map(has_date, _first_texts(header, table)[:1])))


def time_text(headers: list[str], table: Table) -> pl.Expr:
    """The stamps in those columns, as `parse_stamps` takes them."""
    if len(headers) == 1 and table.sample[headers[0]].dtype == pl.Duration:
        return as_text(headers[0], table)
    texts = [_as_time_text(header, table) for header in headers]
    return pl.concat_str(texts, separator=JOINER) if len(texts) > 1 else texts[0]


def time_stamps(time: str, table: Table) -> pl.Expr:
    """The same for the columns that `Source.time` names."""
    return time_text(time_columns(time, table), table)


def with_hour_by_values(day: str, table: Table, cell: str | None = None) -> str:
    """A column of dates, joined by commas to those that hold its hours and minutes under any names.

    One hour's export cannot show these, so the caller keeps the result for later exports.
    `cell` is that option, if it was given.
    """
    if day not in table.headers or "," in day or time_columns(day, table) != [day]:
        return day
    days = _first_texts(day, table)
    if not any(map(has_date, days)) or any(re.search(rf"{_AFTER_MIDNIGHT}|^\d{{9}}", text) for text in days):
        return day
    given = [header for name in (cell or "").split(",") if (header := find(name, table.headers))]
    if (
        given
        and table.sample.select(day, *(h for h in given if h != day)).n_unique() > 0.9 * table.sample.height
    ):
        return day
    at = table.headers.index(day)
    near = sorted(table.headers[: at + 20], key=lambda name: abs(table.headers.index(name) - at))[1:]
    rows = table.sample.select(
        pl.col(day),
        *(
            trimmed(_as_time_text(name, table)).str.replace(f"^{NO_DAY}", "").alias(name)
            for name in near
            if not table.sample[name].dtype.is_nested() and table.sample[name].dtype != pl.Binary
        ),
    ).drop_nulls(day)
    others = [
        name
        for name in rows.columns[1:]
        if name not in given and not means(name, *CELL_IDS, "possible_cell", "site")
    ]
    hours = (name for name in others if _are_hours(rows.select(day=day, text=name).drop_nulls()))
    if not (hour := next(hours, None)) or "," in hour:
        return day
    # With one row a day for each cell, an hour is a value, such as the cell's busy hour.
    ids = (c.name for c in rows[:, 1:] if c.name not in others or c.str.contains(r"^\pL.").any())
    if any(rows.select(day, name).n_unique() == rows.height for name in ids if name != hour):
        return day
    minute = next((name for name in others if name != hour and _are_minutes(rows[name])), None)
    return ",".join(
        [day, hour, minute] if minute and rows[hour].str.len_chars().max() in (1, 2) else [day, hour]
    )


def _are_minutes(texts: pl.Series) -> bool:
    """Whether a column holds all the steps of an hour, each about as often."""
    counts = texts.cast(pl.Int8, strict=False).drop_nulls().alias("minute").value_counts().sort("minute")
    n_steps, n_rows = counts.height, counts["count"].to_numpy()
    is_cycle = n_steps in (2, 4, 6, 12) and counts["minute"].to_list() == list(range(0, 60, 60 // n_steps))
    return bool(is_cycle and n_rows.sum() == texts.count() and 2 * n_rows.min() >= n_rows.max())


def _are_hours(rows: pl.DataFrame) -> bool:
    """Whether the `text` of some rows runs evenly through the hours of each `day`, as no counter does."""
    if rows.is_empty() or not rows["text"].str.contains(rf"^({_TIME_OF_DAY})$").all():
        return False
    counts = rows.group_by("day", "text", maintain_order=True).len()["len"].to_numpy()
    whole = counts[: max(1, len(counts) - 1)]  # The rows may end within an hour.
    if 2 * np.count_nonzero(whole >= 0.9 * np.quantile(whole, 0.75)) <= len(whole):
        return False
    texts = rows["text"].unique()
    if texts.str.contains(r"(?i)^\d\d?(:\d[05](:00|-.*| .*|:00\..*)?| ?[ap]m|h)$").all():
        return len(texts) > 1
    hours = np.unique(texts.cast(pl.Float64, strict=False).fill_null(-1).to_numpy())
    hours = hours / 100 if hours[-1] > 24 else hours
    if len(hours) < 2 or hours[0] < 0 or (np.diff(hours) != 1).any():
        return False
    # A large network's first rows reach only some hours. Otherwise 0 to 5 or 1 to 12 may number sectors.
    is_start = rows["day"].n_unique() == 1 and rows["text"].cast(pl.Float64).is_sorted()
    is_full = len(counts) >= 0.9 * (rows["day"].n_unique() - 1) * len(hours)
    return is_start or (is_full and (len(hours) == 24 or (hours[0] > 1 and len(hours) >= 6)))


def _as_time_text(header: str, table: Table) -> pl.Expr:
    """A column as text. A duration is written as Excel writes a time of day: on its day zero."""
    if table.sample[header].dtype == pl.Duration:
        return (pl.datetime(1899, 12, 31) + pl.col(header)).cast(pl.String)
    return as_text(header, table)


def _first_texts(header: str, table: Table) -> list[str]:
    texts = table.sample.select(trimmed(_as_time_text(header, table))).to_series()
    return texts.drop_nulls().head(_TEXTS_EXAMINED).to_list()


def _with_date_or_hour(header: str, table: Table) -> list[str]:
    """The columns of the date, the hour and perhaps the minute, if `header` is only a date or an hour."""

    def mostly(name: str | None, pattern: str) -> bool:
        texts = _first_texts(name, table) if name else []
        return 2 * sum(bool(re.fullmatch(pattern, text)) for text in texts) > len(texts)

    others = [name for name in table.headers if name != header]
    day: str | None = header
    hour = header_for(others, "time_of_day")
    if means(header, "time_of_day") and not any(map(has_date, _first_texts(header, table))):
        day, hour = header_for(others, "date"), header
    if not (day and hour and any(map(has_date, _first_texts(day, table))) and mostly(hour, _TIME_OF_DAY)):
        return [header]
    if any(re.search(_AFTER_MIDNIGHT, text) for text in _first_texts(day, table)):
        return [header]
    minute = header_for(others, "minute")
    has_minutes = minute and mostly(hour, r"\d\d?") and mostly(minute, r"[0-5]?[05]")
    return [day, hour, minute] if minute and has_minutes else [day, hour]
