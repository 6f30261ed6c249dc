"""The cells of a real network, from a planning tool's site table."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np
import polars as pl

from cellfield.core.errors import InputError
from cellfield.core.wording import counted, examples
from cellfield.radio.files.bands import carrier_mhz
from cellfield.radio.files.site_numbers import number_headers, read_numbers
from cellfield.radio.settings.overrides import validated
from cellfield.radio.settings.sections import Cell, Equipment
from cellfield.tables import guesses
from cellfield.tables.formats.opener import Opener
from cellfield.tables.parsing.ids import is_total, text_column
from cellfield.tables.table import Table, read_whole
from cellfield.tables.topology.coordinates import projected, read_positions, unprojected
from cellfield.tables.vocabulary import CELL_IDS, COORDINATES, header_for, headers_for, means

_Row = TypeVar("_Row", bound=Equipment)
_IDS = ("site_table.preferred_id", *CELL_IDS, "site")
_CARRIERS = ("carrier.name", "carrier.channel", "carrier.frequency", "carrier.band")
# What stands in for an indoor system, which tables list with a height of 0.
INDOOR = {"azimuth_deg": None, "height_m": 3, "gain_dbi": 0, "radius_m": 60}


def read_cells(file: Any, notes: list[str]) -> tuple[list[Cell], tuple[float, float] | None]:
    """The cells of a table, given as a path or a frame, and `Layout.origin_deg`.

    `notes` gets what was assumed or left out.
    """
    with opened_table(file, notes, "sites_file") as (table, frame):
        positions_m, origin_deg = read_positions(table, frame, None, notes, "sites_file")
        if positions_m is None:
            raise InputError(
                f"sites_file: {table.name} has no coordinates among {examples(table.headers, 12)}. Name them "
                "longitude and latitude, or x and y in metres."
            )
        headers, facts = read_equipment(table, frame, notes, "sites_file")
        is_empty = facts["users"].eq_missing(0).to_numpy() if "users" in facts else np.zeros(len(facts), bool)
        if origin_deg is not None and is_empty.any() and np.isfinite(positions_m[~is_empty]).any():
            # The plane is centred on the cells with users, so that listing an empty one moves no other.
            degrees, used = unprojected(positions_m, origin_deg), frame.filter(~is_empty)
            origin_deg = read_positions(table, used, None, [], "sites_file")[1]
            assert origin_deg is not None
            positions_m = np.where(np.isnan(positions_m), np.nan, projected(degrees, origin_deg))
        facts = facts.with_columns(x_m=positions_m[:, 0].round(3), y_m=positions_m[:, 1].round(3))
        headers["name"], rows = add_names(table, frame, facts, "sites_file")
    notes += _blank_notes(table, facts) + unused_notes(table, headers)
    if "frequency_mhz" in headers and not means(headers["frequency_mhz"], "site_table.frequency"):
        notes.append(f'Frequencies follow from "{headers["frequency_mhz"]}", in place of frequency_mhz.')
    if "carrier" in facts and (n_carriers := facts["carrier"].n_unique()) > 1:
        notes.append(
            f'The {n_carriers} carriers in "{headers["carrier"]}" do not interfere with each other. Each has '
            "the scenario's frequency and bandwidth, unless the table tells its own."
        )
    if unplaced := rows.filter(pl.col("x_m").is_nan())["name"].to_list():
        notes.append(f"Left out for want of a position: {examples(unplaced)}.")
    cells = as_rows(Cell, rows.filter(pl.col("x_m").is_not_nan()), notes, f"sites_file: in {table.name}")
    return cells, None if origin_deg is None else (float(origin_deg[0]), float(origin_deg[1]))


@contextmanager
def opened_table(file: Any, notes: list[str], given_as: str) -> Iterator[tuple[Table, pl.DataFrame]]:
    """The one table of a path or a frame, with its rows. Errors start with `given_as`, here and below."""
    with ExitStack() as scratch:
        (table, frame), *others = read_whole(Opener(scratch, _header_score, notes).open(file))
        if others:
            raise InputError(
                f"{given_as}: {table.name} and {others[0][0].name} have different columns. Keep one."
            )
        frame = _without_totals(table, frame, notes)
        if frame.is_empty():
            raise InputError(f"{given_as}: there are no rows below the header of {table.name}.")
        yield table, frame


def _without_totals(table: Table, frame: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    """A total's label stands in place of a cell's id, or is the first text of a row that has no id."""
    texts = [column.name for column in frame if column.dtype == pl.String]
    if not (headers := list(filter(None, [id_header(table, frame), *texts]))):
        return frame
    labels = pl.select(pl.coalesce(text_column(header, table, frame) for header in headers)).to_series()
    totals = [label for label in labels.drop_nulls().unique(maintain_order=True) if is_total(label)]
    if totals:
        notes.append(f"Left out the totals of {table.name}: {examples(totals)}.")
    return frame.filter(~labels.is_in(totals).fill_null(False))


def read_equipment(
    table: Table, frame: pl.DataFrame, notes: list[str], given_as: str
) -> tuple[dict[str, str], pl.DataFrame]:
    """The header of each attribute of `Cell` that a table has, but for name and position, and the values."""
    headers = number_headers(table)
    try:
        columns = read_numbers(table, frame, headers, notes)
    except InputError as error:
        raise InputError(f"{given_as}: {error.template}") from None
    if sites := guesses.sites(table):
        headers["site"], columns["site"] = sites[0], text_column(sites[0], table, frame)
    if header := header_for(table.headers, *_CARRIERS):
        headers["carrier"], columns["carrier"] = header, text_column(header, table, frame)
    told = [columns["frequency_mhz"]] if "frequency_mhz" in columns else []
    for header in headers_for(table.headers, *_CARRIERS):
        names = text_column(header, table, frame)
        known = {name: mhz for name in names.drop_nulls().unique() if (mhz := carrier_mhz(header, name))}
        if known and not told:
            headers["frequency_mhz"] = header
        told += [names.replace_strict(known, default=None, return_dtype=pl.Float64)] if known else []
    if told:
        columns["frequency_mhz"] = pl.select(pl.coalesce(told)).to_series()
    return headers, pl.DataFrame({"site": pl.Series([None] * frame.height, dtype=pl.String)} | columns)


def as_rows(kind: type[_Row], rows: pl.DataFrame, notes: list[str], place: str) -> list[_Row]:
    """A checked `Cell` or `CellChange` for each row. `place` starts an error."""
    checked, n_indoor = [], 0
    for row in rows.fill_nan(None).iter_rows(named=True):
        if row.get("height_m") is not None and 0 <= row["height_m"] < 2:
            row, n_indoor = row | INDOOR, n_indoor + 1
        try:
            given = {name: value for name, value in row.items() if value is not None}
            checked.append(validated(kind, {name: given[name] for name in given.keys() & kind.model_fields}))
        except InputError as error:
            raise InputError(f'{place}, cell "{row["name"]}": {error.template}') from None
    if n_indoor:
        notes.append(
            f"{counted(n_indoor, 'cell')} lower than 2 m were taken as indoor systems, and simulated as "
            "omnidirectional antennas of 0 dBi at 3 m, with users within 60 m."
        )
    return checked


def _header_score(row: list[str]) -> int:
    return min(2, sum(means(value, *COORDINATES) for value in row))


def unused_notes(table: Table, headers: dict[str, str]) -> list[str]:
    """Notes on the columns that were not read. `headers` has those that were, by a cell's attribute."""
    unused = [h for h in table.headers if h not in headers.values() and not means(h, *COORDINATES)]
    notes = []
    if unused:
        notes.append(
            f"These columns of {table.name} were not used: {examples(unused, 30)}. To use one, name it "
            "azimuth_deg, height_m, tilt_deg, gain_dbi, power_dbm, carrier, frequency_mhz, "
            "bandwidth_mhz, site, users or radius_m."
        )
    pilots = headers_for(unused, "pilot_power")
    if pilots and "power_dbm" not in headers:
        notes.append(
            f'"{pilots[0]}" is the power of a reference signal and not of a whole cell, so every cell got '
            "cell_power_dbm. Give each cell's full power as power_dbm."
        )
    return notes


def _blank_notes(table: Table, facts: pl.DataFrame) -> list[str]:
    defaults = {"azimuth_deg": "no direction", "height_m": "antenna.height_m", "tilt_deg": "antenna.tilt_deg"}
    return [
        f"{table.name} gives no {name} for {counted(n_blank, 'cell')}, which got {default}."
        for name, default in defaults.items()
        if (n_blank := facts[name].null_count() if name in facts else facts.height)
    ]


def id_header(table: Table, frame: pl.DataFrame) -> str | None:
    """The likeliest id column among those with most distinct values."""
    return max(headers_for(table.headers, *_IDS), key=lambda header: frame[header].n_unique(), default=None)


def add_names(
    table: Table, frame: pl.DataFrame, facts: pl.DataFrame, given_as: str
) -> tuple[str, pl.DataFrame]:
    """The likeliest id column that tells the rows apart, and the distinct rows with it as their `name`."""
    headers = headers_for(table.headers, *_IDS)
    if not headers:
        raise InputError(f'{given_as}: {table.name} needs a column of ids. Name it "cell".')
    choices = [
        facts.with_columns(name=text_column(header, table, frame)).unique(maintain_order=True)
        for header in headers
    ]
    # A row with neither id nor position is padding, or holds units.
    choices = [rows.filter(pl.col("name").is_not_null() | pl.col("x_m").is_not_nan()) for rows in choices]
    for header, rows in zip(headers, choices, strict=True):
        if rows["name"].is_unique().all() and not rows["name"].has_nulls():
            return header, rows
    names = choices[0]["name"]
    if names.has_nulls():
        raise InputError(f'{given_as}: "{headers[0]}" of {table.name} is blank for a cell.')
    twice = names[int(np.argmax(names.is_duplicated().to_numpy()))]
    raise InputError(f'{given_as}: {table.name} has different rows for the cell "{twice}" in "{headers[0]}".')
