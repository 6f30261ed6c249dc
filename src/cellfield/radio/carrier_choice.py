"""Which carrier the users of each point are on, once the network differs from the base.

Each carrier has a fair share of a place, by its bandwidth and its level there. Users leave a carrier only as
far as its fair share has fallen, and go to those whose share has risen. So nobody moves without a change.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cellfield.core.arrays import Floats, Ints
from cellfield.radio.channel.links import X, Y
from cellfield.radio.servers import Radio
from cellfield.radio.traffic.traffic_map import TrafficMap
from cellfield.radio.traffic.user_points import UserPoints

# A carrier this much weaker than the strongest has half the appeal. Each such step divides its odds by 10.
_HALF_AT_DB = 6
_CELLS_AFFECTED = 60  # on each carrier, around a cell that differs
_LEAST_SHARE = 1e-3


class Placements(NamedTuple):
    """Rows in the order of the points: a `share` of a `point`'s users is on the carrier of a `site`."""

    point: Ints
    site: Ints
    share: Floats

    def of(self, points: UserPoints) -> UserPoints:
        """A point for each row."""
        return replace(points[self.point], site=self.site)


def placements(base_map: TrafficMap, radio: Radio, power_w: Floats) -> Placements:
    """Where the users of the base network go, in `radio` with these (N,) powers."""
    base, cells, points = base_map.radio.cells, radio.cells, base_map.points
    every, site = np.arange(len(points.site)), _own_sites(base_map, radio)
    if not cells.carrier.any() or not len(near := _near_differences(base_map, radio, power_w)):
        return Placements(every, site, np.ones(len(every)))
    names, old_names = _carrier_names(radio), _carrier_names(base_map.radio)
    after, sites = _fair_shares(radio, points[near], power_w)
    before, old = np.zeros_like(after), _fair_shares(base_map.radio, points[near], base.power_w)[0]
    for column, name in enumerate(old_names):
        if name in names:
            before[:, names.index(name)] = old[:, column]
    rows, own = np.arange(len(near)), cells.carrier[cells.first_of_site[site[near]]]
    gains = np.maximum(after - before, 0)
    gained, had = gains.sum(axis=1), before[rows, own]
    leaving = np.where(had > 0, 1 - np.minimum(after[rows, own] / np.maximum(had, 1e-300), 1), gained)
    shares = gains * (leaving / np.maximum(gained, 1e-300))[:, None]
    shares[shares < _LEAST_SHARE] = 0
    shares[rows, own] += np.maximum(1 - shares.sum(axis=1), 0)
    sites[rows, own] = site[near]
    row, carrier = np.nonzero(shares > 1e-12)
    far = np.setdiff1d(every, near, assume_unique=True)
    point, site = np.append(far, near[row]), np.append(site[far], sites[row, carrier])
    order = np.argsort(point, kind="stable")
    return Placements(point[order], site[order], np.append(np.ones(len(far)), shares[row, carrier])[order])


def _carrier_names(radio: Radio) -> list[str]:
    """In the order of the carriers' numbers."""
    return sorted({cell.carrier for cell in radio.cells.listed}) or [""]


def _own_sites(base_map: TrafficMap, radio: Radio) -> Ints:
    """(P,) a site of `radio` near each point, on the point's own carrier if that is still there."""
    base, cells, points = base_map.radio.cells, radio.cells, base_map.points
    if not radio.scenario.layout.changes:
        return points.site
    names, first = _carrier_names(radio), base.first_of_site[points.site]
    numbers = np.array(
        [names.index(name) if name in names else -1 for name in _carrier_names(base_map.radio)]
    )
    carrier, has_moved = numbers[base.carrier[first]], cells.positions_m[first] != base.positions_m[first]
    has_left = (cells.carrier[first] != carrier) | has_moved.any(axis=1)
    site = cells.site[first]
    for each in np.unique(carrier[has_left & (carrier >= 0)]):
        which = has_left & (carrier == each)
        site[which] = cells.nearest_site(each, points.places[[X, Y]][:, which].T)
    return site


def _near_differences(base_map: TrafficMap, radio: Radio, power_w: Floats) -> Ints:
    """The points of the cells around those that differ from the base."""
    base, cells = base_map.radio.cells, radio.cells
    changed = cells.numbers([change.name for change in radio.scenario.layout.changes], "layout.changes")
    differing = np.union1d(changed, np.flatnonzero(power_w != cells.power_w))
    if not len(differing):
        return differing
    places_m = np.vstack([cells.positions_m[differing], base.positions_m[differing[differing < len(base)]]])
    is_near = np.zeros(len(base), bool)
    for carrier in np.unique(base.carrier):
        is_near[base.nearest(np.flatnonzero(base.carrier == carrier), places_m, _CELLS_AFFECTED)[0]] = True
    return np.flatnonzero(is_near[base_map.servers.best])


def _fair_shares(radio: Radio, points: UserPoints, power_w: Floats) -> tuple[Floats, Ints]:
    """(P, carriers) each carrier's fair share of each point, and its nearest site."""
    cells, places_m = radio.cells, points.places[[X, Y]].T
    sites = np.column_stack([cells.nearest_site(each, places_m) for each in range(cells.carrier.max() + 1)])
    level_db, bandwidth_mhz = np.empty((2, *sites.shape))
    for carrier, site in enumerate(sites.T):
        servers = radio.servers(replace(points, site=site), power_w)
        # Operators offset the bands' path loss, or the lowest would take all users.
        level_w = servers.best_gain * power_w[servers.best] * cells.frequency_mhz[servers.best] ** 2
        level_db[:, carrier] = 10 * np.log10(level_w + 1e-30)
        bandwidth_mhz[:, carrier] = cells.bandwidth_mhz[servers.best] * radio.is_covered(servers, power_w)
    strongest_db = np.where(bandwidth_mhz > 0, level_db, -300).max(axis=1, keepdims=True)
    appeal = bandwidth_mhz / (1 + 10 ** ((strongest_db - level_db) / _HALF_AT_DB - 1))
    return appeal / np.maximum(appeal.sum(axis=1, keepdims=True), 1e-300), sites
