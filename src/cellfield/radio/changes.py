"""A base network with rows of its site table altered or added."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from cellfield.core.arrays import Floats
from cellfield.core.errors import InputError, nearest_choice
from cellfield.core.wording import counted, examples
from cellfield.radio.layout import LOWEST_OUTDOOR_M, Cells, listed_cells, site_names
from cellfield.radio.scenario import Scenario
from cellfield.radio.settings.sections import Cell, CellChange, Equipment
from cellfield.radio.traffic.user_points import reach_m
from cellfield.tables.topology.coordinates import projected, refuse_degrees

_SAME_MAST_M, _SAME_AZIMUTH_DEG, _SAME_CARRIER_MHZ = 15, 1, 1
# A changed cell must be within so many radii of a cell of the base network, or it could serve nobody.
_RADII = 3
_INHERITED = ("height_m", "tilt_deg", "power_dbm")
_BY_CARRIER = ("frequency_mhz", "bandwidth_mhz")
_POSITION = {"x_m", "y_m", "longitude", "latitude"}


def changed_cells(scenario: Scenario, base: Cells, notes: list[str]) -> Cells:
    """The cells after `layout.changes`. Those of the base keep their numbers and their random draws."""
    listed = base.listed or _hexagon_rows(base)
    rows = changed_rows(scenario, listed, notes)
    # A blank is its carrier's usual value. That must stay the base's, or one cell's would spread to all.
    usual = {
        listed[own[0]].carrier: {name: float(np.median(getattr(base, name)[own])) for name in _BY_CARRIER}
        for own in (np.flatnonzero(base.carrier == each) for each in np.unique(base.carrier))
    }
    filled = [
        row.model_copy(update={n: getattr(row, n) or each for n, each in usual.get(row.carrier, {}).items()})
        for row in rows
    ]
    cells = replace(listed_cells(scenario, filled, base.origin_m), listed=tuple(rows))
    labels, mast_labels = cells.labels.copy(), cells.mast_labels.copy()
    stayed = np.flatnonzero((cells.positions_m[: len(base)] == base.positions_m).all(axis=1))
    labels[: len(base)], mast_labels[-1] = base.labels, base.mast_labels[-1]
    mast_labels[cells.mast[stayed]] = base.mast_labels[base.mast[stayed]]
    return replace(
        cells, labels=labels, mast_labels=mast_labels, images_m=base.images_m, anchor_m=base.anchor_m
    )


def changed_rows(scenario: Scenario, listed: Sequence[Cell], notes: list[str]) -> list[Cell]:
    """The rows of `listed` with the scenario's changes, followed by the new ones with their blanks filled."""
    changes, rows = scenario.layout.changes, {cell.name: cell for cell in listed}
    if twice := [name for name, count in Counter(change.name for change in changes).items() if count > 1]:
        raise InputError(f'The change has two rows for the cell "{twice[0]}".')
    places, filled, new = _Places(scenario, listed), [], []
    for change in changes:
        given = change.model_dump(exclude_none=True, exclude=_POSITION)
        place_m, old = places.of(change), rows.get(change.name)
        if place_m is not None:
            given["x_m"], given["y_m"] = place_m.tolist()
        if is_new := old is None:
            assert place_m is not None
            model = _most_alike(change, listed, places.distances_m(place_m))
            old = _new_cell(change, model, (model.x_m, model.y_m) == tuple(place_m))
            filled += [change.name] * any(getattr(change, name) is None for name in ("height_m", "tilt_deg"))
            new.append(change)
        assert old is not None
        if carrier := _carrier(change, old, rows.values()):
            given["carrier"] = carrier
            if carrier != old.carrier:  # The old carrier's frequency and bandwidth are not the new one's.
                given = dict.fromkeys(_BY_CARRIER) | given
        if is_new:
            given["rate_factor"] = _usual_rate_factor(listed, given.get("carrier", old.carrier))
        rows[change.name] = old.model_copy(update=given)
    after = list(rows.values())
    for at, change in enumerate(new, len(listed)):
        _refuse_misnamed(change, after[at], after[:at])
    if filled:
        notes.append(
            f"For {counted(len(filled), 'new cell')}, such as {examples(filled, 1)}, a blank height, tilt, "
            "power or carrier is that of the nearest outdoor cell."
        )
    return after


def _hexagon_rows(base: Cells) -> list[Cell]:
    columns = zip(
        base.names, site_names(base), base.positions_m.tolist(), base.azimuth_deg.tolist(), strict=True
    )
    return [
        Cell(name=name, site=site, x_m=x_m, y_m=y_m, azimuth_deg=None if np.isnan(azimuth) else azimuth)
        for name, site, (x_m, y_m), azimuth in columns
    ]


class _Places:
    """Where the changes put their cells, given the `listed` ones."""

    def __init__(self, scenario: Scenario, listed: Sequence[Cell]) -> None:
        self._origin_deg, self._row = scenario.layout.origin_deg, {c.name: at for at, c in enumerate(listed)}
        self._positions_m = np.array([(cell.x_m, cell.y_m) for cell in listed])
        self._reach_m = _RADII * np.maximum([cell.radius_m or 0 for cell in listed], reach_m(scenario))
        changes = scenario.layout.changes
        self._given_m = {change.name: self._stated_m(change) for change in changes if change.x_m is not None}
        if in_degrees := {c.name: (c.longitude, c.latitude) for c in changes if c.longitude is not None}:
            if self._origin_deg is None:
                raise InputError(
                    f"{_who(next(iter(in_degrees)))} has a longitude and a latitude, but this network's "
                    "positions are metres on a plane. Give it x_m and y_m."
                )
            places_m = projected(np.array(list(in_degrees.values())), np.array(self._origin_deg))
            self._given_m |= zip(in_degrees, places_m, strict=True)
        # A new site's position need only be in one of its rows.
        sites = [(c.site, self._given_m[c.name]) for c in changes if c.name in self._given_m]
        sites[:0] = zip((cell.site for cell in listed), self._positions_m, strict=True)
        self._site_m = {site: place_m for site, place_m in reversed(sites) if site}

    def distances_m(self, place_m: Floats) -> Floats:
        return np.asarray(np.hypot(*(self._positions_m - place_m).T))

    def of(self, change: CellChange) -> Floats | None:
        """None if the change leaves its cell where it is."""
        place_m, own = self._given_m.get(change.name), self._row.get(change.name)
        if place_m is None and own is not None:
            return None
        place_m = self._at_site_m(change) if place_m is None else place_m
        away_m = self.distances_m(place_m)
        if not (away_m <= self._reach_m).any():
            raise InputError(
                f"{_who(change.name)} lies outside the network: the nearest site is "
                f"{away_m.min() / 1000:,.1f} km away. Check its coordinates, which here are "
                f"{'longitude and latitude' if self._origin_deg else 'metres'}."
            )
        nearest = own if own is not None and away_m[own] <= _SAME_MAST_M else int(away_m.argmin())
        return np.asarray(self._positions_m[nearest] if away_m[nearest] <= _SAME_MAST_M else place_m)

    def _stated_m(self, change: CellChange) -> Floats:
        place_m = np.array([change.x_m, change.y_m])
        refuse_degrees(place_m, self._positions_m, _who(change.name))
        return place_m

    def _at_site_m(self, change: CellChange) -> Floats:
        if not change.site:
            raise InputError(
                f'The change names the cell "{change.name}", and there is none. '
                f"{nearest_choice(change.name, self._row)} A new cell needs a position, or its site's name."
            )
        if change.site not in self._site_m:
            raise InputError(
                f'{_who(change.name)} is new and has no position, and there is no site "{change.site}". '
                + nearest_choice(change.site, self._site_m)
            )
        return self._site_m[change.site]


def _who(name: str) -> str:
    return f'The change\'s cell "{name}"'


def _refuse_misnamed(change: CellChange, new: Cell, old: Sequence[Cell]) -> None:
    """A slip in a cell's name must not build a cell that nobody would: a twin, or an omni among sectors."""
    beside = [cell for cell in old if (cell.x_m, cell.y_m) == (new.x_m, new.y_m) and not _is_indoor(cell)]
    has_position = change.x_m is not None or change.longitude is not None
    for cell in beside * (not _is_indoor(new)):
        is_same_carrier = cell.carrier == new.carrier
        if new.azimuth_deg is None and cell.azimuth_deg is not None and (is_same_carrier or not has_position):
            fault = "A new cell on a site with sectors needs an azimuth."
        elif is_same_carrier and _turn_deg(cell, new) < _SAME_AZIMUTH_DEG:
            fault = (
                f'As a new cell it would have the mast, azimuth and carrier of "{cell.name}". Name its own.'
            )
        else:
            continue
        hint = nearest_choice(new.name, [each.name for each in beside])
        raise InputError(f'The change names the cell "{new.name}", and there is none. {hint} {fault}')


def _is_indoor(cell: Cell) -> bool:
    return (cell.height_m or LOWEST_OUTDOOR_M) < LOWEST_OUTDOOR_M


def _turn_deg(first: Equipment, second: Equipment) -> float:
    """The angle between two antennas. An omnidirectional one is like only another."""
    if first.azimuth_deg is None or second.azimuth_deg is None:
        return 180 * (first.azimuth_deg != second.azimuth_deg)
    return abs((first.azimuth_deg - second.azimuth_deg + 180) % 360 - 180)


def _most_alike(change: CellChange, listed: Sequence[Cell], away_m: Floats) -> Cell:
    """The nearest outdoor cell and, on its mast, the one that points most nearly the same way."""

    def unlikeness(at: int) -> tuple[Any, ...]:
        cell = listed[at]
        return (
            _is_indoor(cell),
            round(away_m[at]),
            _turn_deg(cell, change),
            cell.frequency_mhz or 0,
            cell.name,
        )

    nearest: list[int] = np.argsort(away_m)[:100].tolist()
    return listed[min(nearest, key=unlikeness)]


def _new_cell(change: CellChange, model: Cell, shares_mast: bool) -> Cell:
    """A cell without users that takes its blanks from `model`."""
    is_alike = (change.azimuth_deg is None) == (model.azimuth_deg is None)
    names = {*_INHERITED, *_BY_CARRIER, "x_m", "y_m", "carrier", *["gain_dbi"] * is_alike}
    return Cell(
        name=change.name, site=model.site if shares_mast else None, users=0, **model.model_dump(include=names)
    )


def _usual_rate_factor(listed: Sequence[Cell], carrier: str) -> float | None:
    factors = [cell.rate_factor for cell in listed if cell.carrier == carrier and cell.rate_factor]
    return float(np.median(factors)) if factors else None


def _carrier(change: CellChange, old: Cell, rows: Iterable[Cell]) -> str | None:
    """The carrier that a change names. A new frequency is another carrier, even under the old one's name."""
    mhz = change.frequency_mhz
    if mhz is None:
        return change.carrier

    def is_there(cell: Cell) -> bool:
        return abs((cell.frequency_mhz or 0) - mhz) < _SAME_CARRIER_MHZ

    if change.carrier and (change.carrier != old.carrier or old.frequency_mhz is None):
        return change.carrier
    return next((cell.carrier for cell in chain([old], rows) if is_there(cell)), f"{mhz:g} MHz")
