"""The columns of numbers in a site table, in the simulator's units."""

import re

import numpy as np
import polars as pl

from cellfield.core.arrays import Floats
from cellfield.core.errors import InputError
from cellfield.radio.files.bands import bandwidths_mhz
from cellfield.tables.headers import fold
from cellfield.tables.parsing.ids import text_column
from cellfield.tables.parsing.numbers import NumberReader
from cellfield.tables.table import Table
from cellfield.tables.topology.coordinates import known_azimuths
from cellfield.tables.vocabulary import header_for

# Each number that describes a cell, and its meaning in the vocabulary.
_NUMBERS = {
    "azimuth_deg": "azimuth",
    "height_m": "height",
    "tilt_deg": "tilt.total",
    "electrical": "tilt.electrical",
    "mechanical": "tilt.mechanical",
    "gain_dbi": "gain",
    "power_dbm": "power",
    "radius_m": "site_table.radius",
    "users": "site_table.users",
    "frequency_mhz": "site_table.frequency",
    "bandwidth_mhz": "site_table.bandwidth",
}
_TILTS = ("tilt_deg", "electrical", "mechanical")
# Equipment keeps whole numbers, so its exports have units such as "0.1 degree".
_TENTHS = r"0[.,]1(?!\d)|1/10(?!\d)|[x×*]10(?!\d)|(in)?tenths?(ofa?)?|deci(?=deg)"
_HUNDREDTHS = r"0[.,]01(?!\d)|1/100(?!\d)"
_METRES = {"ft": 0.3048, "feet": 0.3048, "dm": 0.1, "cm": 0.01}
_DIPOLE_DBI = 2.15
# Few antennas are tilted as far as the first, and no network's usual tilt is the second.
_STEEP_DEG, _NEVER_USUAL_DEG = 20, 30
_CELLS_IN_A_NETWORK = 6


def number_headers(table: Table) -> dict[str, str]:
    """The likeliest header for each of the `_NUMBERS` that a table has, whatever factor its unit has."""
    plain = {_unscaled(header): header for header in reversed(table.headers)}
    found = {name: header_for(reversed(plain), meaning) for name, meaning in _NUMBERS.items()}
    return {name: plain[header] for name, header in found.items() if header}


def read_numbers(
    table: Table, frame: pl.DataFrame, headers: dict[str, str], notes: list[str]
) -> dict[str, pl.Series]:
    """The values under the `number_headers`, by the attributes of `Cell`."""
    columns = {}
    for name, header in headers.items():
        if name in ("frequency_mhz", "bandwidth_mhz"):  # Vendors write these in words, such as CELL_BW_N100.
            digits = text_column(header, table, frame).str.extract(r"([0-9]+(?:[.,][0-9]+)?)")
            columns[name] = digits.str.replace(",", ".").cast(pl.Float64)
            continue
        reader = NumberReader(table, header, None, notes)
        columns[name] = _converted(name, header, reader(frame[header]).cast(pl.Float64))
        reader.finish()
    tilts = {name: columns.pop(name) for name in _TILTS if name in columns}
    if tilts:
        columns["tilt_deg"] = _total_tilt(tilts, headers, notes)
    if "bandwidth_mhz" in columns:
        columns["bandwidth_mhz"] = bandwidths_mhz(headers["bandwidth_mhz"], columns["bandwidth_mhz"])
    return columns


def _total_tilt(tilts: dict[str, pl.Series], headers: dict[str, str], notes: list[str]) -> pl.Series:
    """The total where the table gives it, and elsewhere the sum of the electrical and mechanical parts."""
    if "tilt_deg" in tilts and not tilts["tilt_deg"].has_nulls():
        tilts = {"tilt_deg": tilts["tilt_deg"]}
    choices = [pl.col("tilt_deg")] if "tilt_deg" in tilts else []
    if parts := [pl.col(name) for name in tilts if name != "tilt_deg"]:
        choices.append(pl.when(pl.coalesce(parts).is_not_null()).then(pl.sum_horizontal(parts)))
    return _tilts_deg(tilts, headers, notes).select(pl.coalesce(choices)).to_series()


def _unscaled(header: str) -> str:
    """The header without a factor on its unit: `tilt 0.1deg` is `tiltdeg`."""
    return re.sub(f"{_TENTHS}|{_HUNDREDTHS}", "", fold(header))


def _converted(name: str, header: str, values: pl.Series) -> pl.Series:
    """The values under `header`, in the unit that the cell's attribute `name` has."""
    if re.search(_HUNDREDTHS, fold(header)):
        values = values / 100
    elif re.search(_TENTHS, fold(header)):
        values = values / 10
    text = _unscaled(header)
    if name == "azimuth_deg":
        return known_azimuths(values)
    if name == "height_m" and (unit := re.search(rf"({'|'.join(_METRES)})\W?$", text)):
        return values * _METRES[unit[1]]
    if name == "gain_dbi" and "dbd" in text:
        return values + _DIPOLE_DBI
    if name == "power_dbm" and re.search(r"(power|[(\[])w(atts?)?\W?$", text):
        return 10 * values.log10() + 30
    if name == "power_dbm" and "dbm" not in text:
        raise InputError(f'"{header}" has no unit. Name it power_dbm or power_w.')
    return values


def _tilts_deg(tilts: dict[str, pl.Series], headers: dict[str, str], notes: list[str]) -> pl.DataFrame:
    """Each column of `_converted` tilts in degrees, also where only its values show that it is in tenths."""
    stated = {name: fold(headers[name]) != _unscaled(headers[name]) for name in tilts}
    sizes = {
        name: size
        for name, values in tilts.items()
        if not stated[name] and not re.search("deg|°|度", fold(headers[name]))
        if _may_be_tenths(size := values.filter(values != 0).abs().to_numpy())
    }
    # One column in tenths settles the doubt about another.
    is_settled = any(stated.values()) or any(_must_be_tenths(name, size) for name, size in sizes.items())
    for name, size in sizes.items():
        header, usual = headers[name], float(np.median(size))
        if not is_settled:
            raise InputError(
                f'"{header}" is usually {usual:g} and reaches {size.max():g}, which may be '
                f'degrees or tenths of a degree. Name it "{header} (deg)" or "{header} (0.1 deg)".'
            )
        notes.append(f'"{header}" was read as tenths of a degree, so its usual {usual:g} is {usual / 10:g}°.')
    return pl.DataFrame({name: values / 10 if name in sizes else values for name, values in tilts.items()})


def _may_be_tenths(size: Floats) -> bool:
    """Whether non-zero tilts could be tenths: they are whole, usually 10 or more, and steep for degrees."""
    if not len(size) or (size % 1).any() or np.median(size) < 10:
        return False
    is_steep = size >= _STEEP_DEG
    return bool(is_steep.mean() >= 0.25 or (is_steep.any() and not (size % 10).any()))


def _must_be_tenths(name: str, size: Floats) -> bool:
    """Whether tilts are too steep to be degrees.

    A stadium's few antennas may point steeply down, but not a network's, not electrically, and not past 90°.
    """
    usual = np.median(size)
    is_network = len(size) >= _CELLS_IN_A_NETWORK and usual >= _NEVER_USUAL_DEG
    return bool(is_network or (usual >= _STEEP_DEG and (name == "electrical" or size.max() > 90)))
