"""Cells' positions on a plane, from the usual coordinate columns."""

import numpy as np
import polars as pl

from cellfield.arrays import Floats
from cellfield.errors import InputError
from cellfield.tables.files import Table
from cellfield.tables.headers import counted, find_usual, fold
from cellfield.tables.numbers import NumberReader


def _spellings(stems: str, endings: str) -> str:
    return " ".join(
        owner + stem + ending
        for owner in ("", "cell", "sector", "antenna", "site", "pos", "coord", "gps", "utm")
        for stem in stems.split()
        for ending in ("", *endings.split())
    )


_DEGREES = [
    _spellings(stems, "deg degrees dd wgs84")
    for stems in ("longitude lon long lng 经度", "latitude lat 纬度")
]
_PLANE = [_spellings(stems, "m km coord pos") for stems in ("x easting east", "y northing north")]
COORDINATE_NAMES = frozenset(" ".join(_DEGREES + _PLANE).split())


def read_positions(table: Table, rows: pl.DataFrame, decimal: str | None, notes: list[str]) -> Floats | None:
    """(N, 2) metres east and north for `rows` of the table, NaN where unknown; None with no coordinates."""
    for names in (_DEGREES, _PLANE):
        east, north = (find_usual(usual, table.headers) for usual in names)
        if east and north:
            break
    else:
        return None
    if names is _DEGREES:
        # Degrees never reach a thousand, so any comma in them is the decimal mark.
        decimal = "," if rows[east].cast(pl.String).str.contains(",").any() else "."
    readers = [NumberReader(table, header, decimal, notes) for header in (east, north)]
    positions = np.column_stack(
        [reader(rows[reader.header]).cast(pl.Float64).to_numpy() for reader in readers]
    )
    for reader in readers:
        reader.finish()
    if names is _DEGREES:
        # Planning tools write 0, 0 for a position that nobody entered.
        positions[(positions == 0).all(axis=1) & (np.nanmax(np.abs(positions), initial=0) > 5)] = np.nan
    known = np.isfinite(positions).all(axis=1)
    positions[~known] = np.nan
    if not known.any():
        raise InputError(
            f'--cells: "{east}" and "{north}" of {table.name} hold no observed cell\'s position.'
        )
    if not known.all():
        notes.append(f"The position of {counted(int((~known).sum()), 'cell')} is unknown.")
    if names is _DEGREES:
        positions[known] = _projected(positions[known], f'"{east}" and "{north}" of {table.name}')
    elif "km" in fold(east):
        positions *= 1000
    elif not fold(east).rstrip(")]").endswith("m"):
        notes.append(f'"{east}" and "{north}" were read as metres on a plane.')
    return positions


def _projected(degrees: Floats, place: str) -> Floats:
    """Longitude and latitude on a plane that keeps distances from the network's middle."""
    from pyproj import Proj  # Slow to import, and most runs do not need it.

    outside = (np.abs(degrees) > (360, 90)).any(axis=1)
    if outside.any():
        longitude, latitude = degrees[outside.argmax()]
        raise InputError(
            f"--cells: {place} hold {longitude:g} and {latitude:g}, which are not a longitude and a latitude "
            "in degrees. Are they swapped? Name plane coordinates x and y."
        )
    # The mean direction stays right across the date line.
    middle = np.degrees(np.angle(np.exp(1j * np.radians(degrees[:, 0])).mean()))
    plane = Proj(proj="aeqd", lon_0=float(middle), lat_0=float(np.median(degrees[:, 1])), ellps="WGS84")
    return np.column_stack(plane(degrees[:, 0], degrees[:, 1]))
