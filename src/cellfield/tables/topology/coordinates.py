"""Cells' positions on a plane, from the usual coordinate columns."""

import re
from typing import Any

import numpy as np
import polars as pl

from cellfield.core.arrays import Floats
from cellfield.core.errors import InputError, spelt
from cellfield.core.wording import counted
from cellfield.tables.headers import fold, quoted
from cellfield.tables.parsing.error_codes import ERROR_CODES
from cellfield.tables.parsing.ids import text_column
from cellfield.tables.parsing.numbers import NumberReader
from cellfield.tables.table import Table
from cellfield.tables.vocabulary import header_for, means

_DEGREES, _PLANE = ("longitude", "latitude"), ("easting", "northing")
_CARRIERS = ("carrier.channel", "carrier.name", "carrier.layer", "carrier.band", "carrier.frequency")
# With more values than this, a column holds channels that differ between neighbours, as in GSM.
MAX_CARRIERS = 24
_METRES_PER_DEGREE, _TOWN_M, _OTHER_REGION_M = 111_000, 30_000, 600_000
# With more rows swapped than this, nothing shows which order is right.
_MOST_SWAPPED = 0.25
_ANGLE = r"(\d+(?:[.,]\d+)?)"
_SEXAGESIMAL = re.compile(
    rf"([nsew])? ?([-+−])?{_ANGLE}(?:[°ºd: ]+(?:{_ANGLE}(?:['′’m: ]+(?:{_ANGLE}[\"″”' ]*)?)?)?)? ?([nsew])?"
)


def usual_name(header: str) -> str:
    """One name for all the usual spellings of a column of a cells file."""
    return next((name for name in (*_DEGREES, "azimuth") if means(header, name)), fold(header))


def known_azimuths(angles: pl.Series) -> pl.Series:
    """Degrees, with null for what planning tools write for no direction: 65535, 999 or -1."""
    is_code = angles.abs() > 360
    if not ((angles < 0) & (angles != -1) & ~is_code).any():
        is_code |= angles == -1
    return angles.set(is_code.fill_null(False), None)


def read_azimuths(table: Table, rows: pl.DataFrame, decimal: str | None) -> Floats | None:
    """(N,) the rows' azimuths in degrees, NaN where unknown; None if the table does not tell them."""
    if not (header := header_for(table.headers, "azimuth")):
        return None
    reader = NumberReader(table, header, decimal, [])
    angles = known_azimuths(reader(rows[header]).cast(pl.Float64))
    # One azimuth for all is a placeholder, and a list such as 0/120/240 is a whole site's.
    if angles.drop_nulls().n_unique() < 2:
        return None
    reader.finish()
    return angles.to_numpy()


def read_sectors(
    table: Table, rows: pl.DataFrame, decimal: str | None, notes: list[str]
) -> tuple[Floats | None, list[str | None] | None]:
    """The rows' azimuths in degrees and their carriers, each None if the table does not tell them."""
    azimuths, carriers = read_azimuths(table, rows, decimal), None
    used = [] if azimuths is None else [str(header_for(table.headers, "azimuth"))]
    if azimuths is not None and (n_unknown := int(np.isnan(azimuths).sum())):
        notes.append(
            f"The azimuth of {counted(n_unknown, 'cell')} is blank or a code, so it has no direction."
        )
    if header := header_for(table.headers, *_CARRIERS):
        names = text_column(header, table, rows)
        if 1 < names.drop_nulls().n_unique() <= min(MAX_CARRIERS, names.count() / 2):
            carriers = names.to_list()
            used.append(header)
    if used:
        notes.append(f"The nearest cells were judged by their {' and '.join(map(quoted, used))} too.")
    return azimuths, carriers


def read_positions(
    table: Table, rows: pl.DataFrame, decimal: str | None, notes: list[str], given_as: str
) -> tuple[Floats | None, Floats | None]:
    """(N, 2) metres east and north for `rows` of the table, NaN where unknown; None with no coordinates.

    With them comes the longitude and latitude of their origin, if the table is in degrees. Errors start with
    `given_as`, the option or setting that named the table.
    """
    for axes in (_DEGREES, _PLANE):
        east, north = (header_for(table.headers, axis) for axis in axes)
        if east and north:
            break
    else:
        return None, None
    columns = rows.select(east, north)
    if axes is _DEGREES:
        columns, decimal = pl.DataFrame([_decimal_degrees(column) for column in columns]), "."
    readers = [NumberReader(table, header, decimal, notes) for header in (east, north)]
    positions = np.column_stack([r(columns[r.header]).cast(pl.Float64).to_numpy() for r in readers])
    for reader in readers:
        reader.finish()
    place = f'{given_as}: "{east}" and "{north}" of {table.name}'
    has_unit = fold(east).rstrip(")]").endswith("m")
    in_degrees = axes is _DEGREES or (not has_unit and _look_like_degrees(positions))
    if in_degrees:
        # Planning tools write 0, 0 for a position that nobody entered.
        positions[(positions == 0).all(axis=1) & (np.nanmax(np.abs(positions), initial=0) > 5)] = np.nan
    # A code in both columns, or in one of degrees that cannot hold it, is no position either.
    is_code = np.isin(positions, ERROR_CODES)
    is_outside = (is_code & (np.abs(positions) > 360)).any(axis=1) & in_degrees
    is_twice = (
        is_code.all(axis=1)
        & (np.nanmax(np.abs(positions), initial=0) > 5)
        & (in_degrees | (positions[:, 0] > 0))
    )
    positions[is_outside | is_twice] = np.nan
    known = np.isfinite(positions).all(axis=1)
    positions[~known] = np.nan
    if not known.any():
        raise InputError(f"{place} hold no observed cell's position.")
    if not known.all():
        notes.append(f"The position of {counted(int((~known).sum()), 'cell')} is unknown.")
    if in_degrees and axes is _PLANE:
        notes.append(
            f'"{east}" and "{north}" were read as longitude and latitude. '
            "If they are metres, name them x_m and y_m."
        )
    metres = _METRES_PER_DEGREE if in_degrees else 1000 if "km" in fold(east) else 1
    positions[known] = _unswapped(positions[known], metres, place, notes)
    origin_deg = None
    if in_degrees:
        origin_deg = _origin(positions[known], place)
        positions[known] = projected(positions[known], origin_deg)
    elif "km" in fold(east):
        positions *= 1000
    elif not has_unit:
        notes.append(f'"{east}" and "{north}" were read as metres on a plane.')
    return positions, origin_deg


def _unswapped(positions: Floats, metres_per_unit: float, place: str, notes: list[str]) -> Floats:
    """(N, 2) positions, with the two swapped back in rows that lie far off and then land among the others."""
    is_like = positions[:, 0] < positions[:, 1]
    is_like ^= is_like.mean() < 0.5
    if is_like.all():
        return positions
    centre = np.median(positions[is_like], axis=0)
    distances, mirrored = (np.hypot(*(each - centre).T) for each in (positions, positions[:, ::-1]))
    reach = 3 * np.quantile(distances[is_like], 0.9) + _TOWN_M / metres_per_unit
    # Cairo mirrors Alexandria, so a nearer row is swapped only if it then stands on another cell's mast.
    masts = set(map(tuple, positions[is_like].tolist()))
    is_on_mast = np.array([(north, east) in masts for east, north in positions.tolist()])
    is_far = distances > np.where(is_on_mast, _TOWN_M, _OTHER_REGION_M) / metres_per_unit
    swapped = ~is_like & is_far & (distances > reach) & (mirrored <= reach)
    if not swapped.any():
        return positions
    east, north = positions[swapped][0]
    found = f"{place} are swapped for {counted(int(swapped.sum()), 'cell')}, as in {east:g} and {north:g}"
    if swapped.mean() > _MOST_SWAPPED:
        raise InputError(f"{found}, or else for all the others. Put every row in one order.")
    notes.append(f"{spelt(found)}. They were swapped back.")
    return np.where(swapped[:, None], positions[:, ::-1], positions)


def _decimal_degrees(column: pl.Series) -> pl.Series:
    """Degrees, perhaps with minutes, seconds and a hemisphere, as plain numbers. Other text stays."""

    def plain(text: str) -> str:
        match = _SEXAGESIMAL.fullmatch(text.strip().lower())
        if not match:
            return text
        before, sign, *parts, after = match.groups("")
        # Degrees never reach a thousand, so any comma in them is the decimal mark.
        degrees, minutes, seconds = (float(part.replace(",", ".") or 0) for part in parts)
        is_negative = sign in ("-", "−") or before + after in ("s", "w")
        value = (degrees + minutes / 60 + seconds / 3600) * (-1 if is_negative else 1)
        return repr(value) if max(minutes, seconds) <= 60 else text

    if column.dtype != pl.String:
        return column
    others = column.filter(~column.str.contains(r"^-?[0-9]+\.[0-9]+$")).unique()
    return column.replace(others, pl.Series(list(map(plain, others)), dtype=pl.String))


def _look_like_degrees(positions: Floats) -> bool:
    """Whether x and y have fractions and lie within ±180, over an area that is far from zero for its size."""
    known = positions[np.isfinite(positions).all(axis=1) & positions.any(axis=1)]
    if not len(known) or np.abs(known).max() > 180 or (known == known.round(1)).all():
        return False
    return bool(np.abs(known).min(axis=0).max() > np.ptp(known, axis=0).max())


def refuse_degrees(point_m: Floats, positions_m: Floats, who: str) -> None:
    """Refuse a point in metres that seems to be a longitude and a latitude.

    No network that spans hundreds of metres needs fractions of one, so near to its origin.
    """
    span_m = np.nanmax(positions_m, axis=0) - np.nanmin(positions_m, axis=0)
    is_listed = (np.abs(positions_m - point_m) < 0.01).all(axis=1).any()
    if (np.abs(point_m) <= 180).all() and (point_m % 1).any() and span_m.max() > 360 and not is_listed:
        raise InputError(
            f"{who} is at {point_m[0]:g}, {point_m[1]:g}, which looks like degrees, where metres on a plane "
            "are expected. If they are metres, round them. Degrees need a list of cells with longitude and "
            "latitude, and columns of those names."
        )


def projected(degrees: Floats, origin_deg: Floats) -> Floats:
    """(N, 2) longitude and latitude as metres, in the azimuthal equidistant projection about an origin."""
    return np.column_stack(_projection(origin_deg)(*degrees.T))


def unprojected(positions_m: Floats, origin_deg: Floats) -> Floats:
    """(N, 2) the WGS 84 longitude and latitude that `projected` was given."""
    return np.column_stack(_projection(origin_deg)(*positions_m.T, inverse=True))


def _projection(origin_deg: Floats) -> Any:
    from pyproj import Proj  # Slow to import, and most runs do not need it.

    return Proj(proj="aeqd", lon_0=float(origin_deg[0]), lat_0=float(origin_deg[1]), ellps="WGS84")


def _origin(degrees: Floats, place: str) -> Floats:
    """The longitude and latitude of the positions' centre. Refuses any that are not degrees."""
    outside = (np.abs(degrees) > (360, 90)).any(axis=1)
    if outside.any():
        longitude, latitude = degrees[outside.argmax()]
        raise InputError(
            f"{place} hold {longitude:g} and {latitude:g}, which are not a longitude and a latitude "
            "in degrees. Are they swapped? Name plane coordinates x_m and y_m."
        )
    # The mean direction stays right across the date line.
    middle = np.degrees(np.angle(np.exp(1j * np.radians(degrees[:, 0])).mean()))
    return np.array([middle, np.median(degrees[:, 1])])
