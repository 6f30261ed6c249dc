"""Where the cells are, and which of them a user can hear. x is east, y north, and azimuths run clockwise."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.core.errors import InputError, nearest_choice
from cellfield.radio.draws import Keys, Purpose, branch, name_labels, normal
from cellfield.radio.scenario import Scenario
from cellfield.radio.settings.sections import Cell, Layout
from cellfield.radio.units import watts
from cellfield.tables.topology.coordinates import unprojected

_SIXTH_TURNS = np.exp(1j * np.pi / 3 * np.arange(6))
_METRES_PER_DEGREE = 111_000
LOWEST_OUTDOOR_M = 4  # A lower antenna is an indoor system.


@dataclass(frozen=True)
class Cells:
    """N cells on S sites. A site here is one position on one carrier: carriers do not interfere.

    Random draws follow the labels, and never a row number, so no cell depends on which others are listed.
    """

    listed: tuple[Cell, ...]  # Empty for hexagons that nothing has changed.
    names: tuple[str, ...]
    origin_m: Floats
    positions_m: Floats  # (N, 2) from `origin_m`, which keeps float32 precise for projected coordinates.
    azimuth_deg: Floats  # NaN for an omnidirectional cell.
    height_m: Floats
    tilt_deg: Floats
    gain_dbi: Floats
    power_w: Floats
    frequency_mhz: Floats
    bandwidth_mhz: Floats
    carrier: Ints
    mast: Ints  # The cells of one position share it, and so their shadowing, on all carriers.
    site: Ints
    images_m: Floats  # (I, 2) the shifts of the network's copies, for wrap-around. The first is zero.
    anchor_m: Floats  # Where `origin_m` is on a plane that no table's centre moves. Shadowing lies on that.
    labels: Keys  # (N,) from the cell's name.
    mast_labels: Keys  # (masts + 1,) from the mast's position, and a last one for what all masts share.
    site_labels: Keys  # (S,)

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def first_of_site(self) -> Ints:
        """(S,) a cell of each site."""
        return np.unique(self.site, return_index=True)[1]

    def given(self, name: str, default: Any) -> Floats:
        """(N,) a number that listed cells may have, with the default in its blanks."""
        return _column(self.listed, len(self), name, default)

    @cached_property
    def has_users(self) -> Bools:
        """(N,) false for the cells that are listed with no users."""
        return self.given("users", 1) > 0

    @cached_property
    def number_of(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}

    def numbers(self, names: Collection[str], setting: str) -> Ints:
        """The named cells' numbers. An unknown name is refused as a mistake in `setting`."""
        for name in names:
            if name not in self.number_of:
                raise InputError(f'{setting}: there is no cell "{name}". {nearest_choice(name, self.names)}')
        return np.array([self.number_of[name] for name in names], dtype=np.int64)

    def nearest(self, among: Ints, points_m: Floats, count: int) -> tuple[Ints, Floats]:
        """Up to `count` of these cells nearest each point, images included: (P, C), and offsets (P, C, 2)."""
        among = among[np.argsort(self.labels[among])]  # Ties must not depend on the order of the rows.
        copies_m = (self.images_m[:, None] + self.positions_m[among]).reshape(-1, 2)
        ranks = list(range(1, min(count, len(copies_m)) + 1))
        found = np.asarray(KDTree(copies_m).query(points_m, k=ranks)[1])
        return among[found % len(among)], copies_m[found] - points_m[:, None]

    def nearest_site(self, carrier: int, points_m: Floats) -> Ints:
        """(P,) the site of this carrier that is nearest each point."""
        firsts = self.first_of_site
        return self.site[self.nearest(firsts[self.carrier[firsts] == carrier], points_m, 1)[0][:, 0]]


@dataclass(frozen=True)
class HeardCells:
    """The cells whose signals count near each site, so that a user's cost does not grow with the network."""

    zone_of_site: Ints  # (S,) a zone is the sites that hear the same cells.
    heard: Ints  # (Z, K) each zone's cells, with those of one site together, padded with -1.


def build_cells(scenario: Scenario) -> Cells:
    """The base network: the listed cells, or else hexagons, with the scenario's defaults in their blanks."""
    layout = scenario.layout
    if layout.cells:
        positions_m = np.array([(cell.x_m, cell.y_m) for cell in layout.cells])
        has_users = np.array([cell.users != 0 for cell in layout.cells])
        origin_m = np.median(positions_m[has_users | ~has_users.any()], axis=0).round()
        return listed_cells(scenario, layout.cells, origin_m)
    names, positions_m, azimuth_deg = _hexagons(layout)
    cells = _equipped(scenario, (), names, np.zeros(2), positions_m, azimuth_deg)
    if layout.wrap_around and layout.rings:
        shift = layout.rings + 1 + layout.rings * _SIXTH_TURNS[1]
        cells = replace(cells, images_m=_as_xy(layout.site_spacing_m * np.append(0, shift * _SIXTH_TURNS)))
    # Hexagons are numbered from the middle outward, so a number is an identity.
    cell, mast, site = (
        np.arange(len(x), dtype=np.uint64) for x in (names, cells.mast_labels, cells.site_labels)
    )
    return replace(cells, anchor_m=np.zeros(2), labels=cell, mast_labels=mast, site_labels=site)


def listed_cells(scenario: Scenario, listed: Sequence[Cell], origin_m: Floats) -> Cells:
    """The arrays of some cells, with positions counted from `origin_m`."""
    names = tuple(cell.name for cell in listed)
    if len(set(names)) < len(names):
        raise InputError(f'layout.cells has the cell "{Counter(names).most_common(1)[0][0]}" twice.')
    positions_m = np.array([(cell.x_m, cell.y_m) for cell in listed]) - origin_m
    azimuth_deg = np.array([cell.azimuth_deg for cell in listed], dtype=float)
    return _equipped(scenario, tuple(listed), names, origin_m, positions_m, azimuth_deg)


def _equipped(
    scenario: Scenario,
    listed: tuple[Cell, ...],
    names: tuple[str, ...],
    origin_m: Floats,
    positions_m: Floats,
    azimuth_deg: Floats,
) -> Cells:
    antenna, radio = scenario.antenna, scenario.umts if scenario.technology == "umts" else scenario.lte
    given = partial(_column, listed, len(names))
    carriers, carrier = np.unique([cell.carrier for cell in listed] or [""] * len(names), return_inverse=True)
    mast = _number_distinct(positions_m.round())
    site = _number_distinct(np.column_stack([mast, carrier]))
    anchor_m, place_labels = _fixed_places(scenario.layout, origin_m, positions_m)
    mast_labels = np.full(mast.max() + 2, np.iinfo(np.uint64).max)
    np.minimum.at(mast_labels, mast, place_labels)
    firsts = np.unique(site, return_index=True)[1]
    bandwidth_mhz = given("bandwidth_mhz", np.nan)
    usual_bandwidth_mhz = carrier_medians(bandwidth_mhz, carrier, scenario.lte.bandwidth_mhz)
    return Cells(
        listed=listed,
        names=names,
        origin_m=origin_m,
        positions_m=positions_m,
        azimuth_deg=azimuth_deg,
        height_m=given("height_m", antenna.height_m),
        tilt_deg=given("tilt_deg", antenna.tilt_deg),
        gain_dbi=given("gain_dbi", np.where(np.isnan(azimuth_deg), antenna.omni_gain_dbi, antenna.gain_dbi)),
        power_w=watts(given("power_dbm", radio.cell_power_dbm)),
        frequency_mhz=carrier_medians(
            given("frequency_mhz", np.nan), carrier, scenario.propagation.frequency_mhz
        ),
        bandwidth_mhz=np.where(np.isnan(bandwidth_mhz), usual_bandwidth_mhz, bandwidth_mhz),
        carrier=carrier,
        mast=mast,
        site=site,
        images_m=np.zeros((1, 2)),
        anchor_m=anchor_m,
        labels=name_labels(names),
        mast_labels=mast_labels,
        site_labels=branch(mast_labels[mast[firsts]], name_labels(carriers)[carrier[firsts]]),
    )


def _column(listed: Sequence[Cell], n_cells: int, name: str, default: Any) -> Floats:
    values = np.array([getattr(cell, name) for cell in listed] or [None] * n_cells, dtype=float)
    return np.where(np.isnan(values), default, values)


def carrier_medians(values: Floats, carrier: Ints, default: float) -> Floats:
    """(N,) the median of the values that each cell's carrier has, or the default if it has none."""
    medians, is_given = np.full(carrier.max() + 1, float(default)), ~np.isnan(values)
    for each in np.unique(carrier[is_given]):
        medians[each] = np.median(values[is_given & (carrier == each)])
    return medians[carrier]


def _fixed_places(layout: Layout, origin_m: Floats, positions_m: Floats) -> tuple[Floats, Keys]:
    """`Cells.anchor_m`, and (N,) a label for each position. Degrees count, since metres move with a table."""
    places: Floats = positions_m + origin_m
    anchor_m = origin_m
    if layout.origin_deg:
        centre_deg = np.array(layout.origin_deg)
        places = unprojected(places, centre_deg) * _METRES_PER_DEGREE
        shrink = np.cos(np.radians(round(centre_deg[1])))
        anchor_m = origin_m + centre_deg * _METRES_PER_DEGREE * (shrink, 1)
    # The odd shift keeps round coordinates away from the steps, where a rounding error would flip them.
    east, north = np.floor(places + 0.4137).astype(np.int64).T
    return anchor_m, branch(0, Purpose.PLACES, east, north)


def site_names(cells: Cells) -> list[str]:
    """Each cell's site, as the site table names it. Without names, the cells at one position share one."""
    named = {mast: cell.site for mast, cell in zip(cells.mast, cells.listed, strict=False) if cell.site}
    if not named:
        digits = len(str(cells.mast.max() + 1))
        return [f"S{mast + 1:0{digits}}" for mast in cells.mast]
    # A made-up name could be one that the table gives to another site.
    pairs = zip(cells.mast, cells.listed, strict=True)
    return [cell.site or named.setdefault(mast, cell.name) for mast, cell in pairs]


def find_heard_cells(cells: Cells, count: int) -> HeardCells:
    """Each site hears the `count` nearest cells of its carrier."""
    count = max(count, int(np.bincount(cells.site).max()))
    heard = np.full((len(cells.first_of_site), min(count, np.bincount(cells.carrier).max())), -1)
    for carrier in np.unique(cells.carrier):
        members = np.flatnonzero(cells.carrier == carrier)
        sites = np.unique(cells.site[members])
        found: Ints = np.broadcast_to(members, (len(sites), len(members)))
        if len(members) > count:
            found = cells.nearest(members, cells.positions_m[cells.first_of_site[sites]], count)[0]
        order = np.lexsort((cells.labels[found], cells.height_m[found], cells.site_labels[cells.site[found]]))
        found = np.take_along_axis(found, order, axis=1)
        # Two images of one cell may both be near.
        found[:, 1:][found[:, 1:] == found[:, :-1]] = -1
        order = np.argsort(found < 0, axis=1, kind="stable")
        heard[sites, : found.shape[1]] = np.take_along_axis(found, order, axis=1)
    zones, zone_of_site = np.unique(heard, axis=0, return_inverse=True)
    return HeardCells(zone_of_site, zones.astype(np.int32))


def _as_xy(points: Any) -> Floats:
    """(P, 2) coordinates of P complex numbers."""
    return np.column_stack([points.real, points.imag])


def _number_distinct(rows: Any) -> Ints:
    """Equal rows get equal numbers, in the order of first appearance."""
    _, first, inverse = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def _hexagons(layout: Layout) -> tuple[tuple[str, ...], Floats, Floats]:
    """Names, positions and azimuths, from the middle outward. Site 2 is due east of site 1."""
    grid = [0] + [
        ring * _SIXTH_TURNS[side] + step * _SIXTH_TURNS[(side + 2) % 6]
        for ring in range(1, layout.rings + 1)
        for side in range(6)
        for step in range(ring)
    ]
    jitter = normal(branch(layout.seed, Purpose.JITTER, np.arange(2 * len(grid)))).reshape(-1, 2)
    sites_m = layout.site_spacing_m * (_as_xy(np.array(grid)) + layout.jitter_share * jitter)
    letters = "ABCDEF"[: layout.sectors] if layout.sectors > 1 else [""]
    names = tuple(f"S{site + 1:0{len(str(len(grid)))}}{x}" for site in range(len(grid)) for x in letters)
    azimuths = (60 + np.arange(layout.sectors) * 360 / layout.sectors) % 360 if letters[0] else [np.nan]
    return names, np.repeat(sites_m.round(3), layout.sectors, axis=0), np.tile(azimuths, len(grid))
