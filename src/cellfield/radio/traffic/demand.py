"""The expected number of users by place and time, and Poisson draws of them."""

from dataclasses import dataclass

import numpy as np

from cellfield.core.arrays import Floats, Ints
from cellfield.radio.draws import Keys, Purpose, branch, log_normal, poisson, ranks_within, uniform
from cellfield.radio.layout import Cells
from cellfield.radio.scenario import Scenario
from cellfield.radio.traffic.spans import Spans, start_clock_h
from cellfield.radio.traffic.traffic_map import TrafficMap

# Made-up shapes, as shares of the busy hour, from midnight on.
_PROFILES = {
    "flat": [100] * 24,
    "residential": [45, 32, 24, 20, 19, 22, 32, 46, 56, 61, 65, 69,
                    73, 73, 71, 72, 76, 82, 89, 96, 100, 97, 84, 63],
    "business": [14, 11, 10, 10, 10, 13, 24, 48, 78, 94, 100, 99,
                 92, 95, 98, 95, 86, 68, 48, 36, 29, 24, 20, 16],
}  # fmt: skip


@dataclass(frozen=True)
class Users:
    """U users: each one's arrival instant (0 is the first drawn), user point, service and random key."""

    instant: Ints
    point: Ints
    service: Ints
    keys: Keys


class Demand:
    """Traffic by source: the user points of one layer that have the same best server, their `home`.

    Attributes:
        home: (sources,) each source's cell.
        source, share: (P,) each point's source, and its share of that source's users.
        service_shares: (sources, services).
        demand_factor: (P,) on the bit rate that a user there asks for.
        serves_nowhere: (N,) the cells that are the best server nowhere, and so have no traffic of their own.
    """

    def __init__(self, scenario: Scenario, cells: Cells, traffic_map: TrafficMap) -> None:
        """`cells` are the base network's."""
        points, home, weight = traffic_map.points, traffic_map.servers.best, traffic_map.weights(cells)
        self._scenario, traffic, n_cells = scenario, scenario.traffic, len(cells)
        ids, self.source = np.unique(points.layer * n_cells + home, return_inverse=True)
        self._layer, self.home = np.divmod(ids, n_cells)
        self._labels = cells.labels[self.home]
        self._ids = branch(self._labels, self._layer) if cells.listed else ids.astype(np.uint64)
        self._weight = np.bincount(self.source, points.weight)
        self.share = weight / np.bincount(self.source, weight)[self.source]
        self.demand_factor = cells.given("demand_factor", 1)[home]
        self._order = np.lexsort(
            (np.where(points.layer == 0, cells.site_labels[points.site], 0), self.source)
        )
        self._cumulative = np.cumsum(self.share[self._order])

        area = np.bincount(self.home, self._weight * (self._layer == 0), n_cells)
        self.serves_nowhere = area == 0
        # Real sites are dense where users are, so there each cell gets the same, and not each hectare.
        users = traffic.users_per_cell * (np.ones(n_cells) if cells.listed else area / area.mean())
        keys = branch(scenario.layout.seed, Purpose.UNEVENNESS, cells.labels)
        users *= log_normal(keys, traffic.unevenness_sd)
        given = {cell.name: cell.users for cell in scenario.layout.cells if cell.users is not None}
        given |= traffic.cell_users
        users[cells.numbers(given, "traffic.cell_users")] = list(given.values())
        self._users = users * ~self.serves_nowhere
        self.serves_nowhere &= users > 0
        self._scale = np.full(n_cells, float(traffic.scale))
        factors = traffic.cell_scale
        self._scale[cells.numbers(factors, "traffic.cell_scale")] *= list(factors.values())
        named = traffic.daily_profile
        usual = np.array(_PROFILES[named]) / 100 if isinstance(named, str) else np.array(named)
        self._profiles = np.array(
            [cell.daily_profile or usual for cell in cells.listed] or [usual] * n_cells
        ).T
        weights = np.array([service.weight for service in scenario.services])
        names = np.array([service.name for service in scenario.services])
        spot_mixes = [names == spot.service if spot.service else weights for spot in traffic.hot_spots]
        mixes = np.array([weights, *spot_mixes])
        self.service_shares = (mixes / mixes.sum(axis=1, keepdims=True))[self._layer]

    @property
    def peak_users(self) -> float:
        """Roughly the largest expected number of users at an instant."""
        extra = sum(spot.users for spot in self._scenario.traffic.hot_spots)
        return float(self._users @ (self._scale * self._profiles.max(axis=0)) + extra * self._scale.max())

    def mean_users(self, seed: int, spans: Spans) -> Floats:
        """(T, sources) the expected number of users."""
        scenario, traffic, hours = self._scenario, self._scenario.traffic, spans.hours[:, None]
        by_cell = (
            self._profiles[np.floor(spans.hours + start_clock_h(scenario)).astype(int) % 24] * self._users
        )
        usual = by_cell[:, self.home] * (self._layer == 0)
        users = usual.copy()
        for layer, spot in enumerate(traffic.hot_spots, 1):
            in_spot = spot.users + spot.share * by_cell.sum(axis=1, keepdims=True)
            inside = in_spot * self._weight * (self._layer == layer)
            users += spans.during(spot)[:, None] * (inside - spot.share * usual)
        # Calls last longer than a dynamic step, so there the noise holds for an hour.
        is_dynamic = scenario.mode == "dynamic"
        periods = np.floor(hours).astype(int) if is_dynamic else spans.instant[:, None] // scenario.instants
        users *= log_normal(branch(seed, Purpose.NETWORK_NOISE, periods), traffic.network_noise_sd)
        users *= log_normal(branch(seed, Purpose.CELL_NOISE, periods, self._labels), traffic.cell_noise_sd)
        return np.asarray(np.maximum(users, 0) * self._scale[self.home])

    def draw(self, seed: int, instants: Ints, mean_users: Floats, rates: Floats | float = 1) -> Users:
        """Poisson users around (T, sources) means. `rates` multiplies each service's mean number."""
        means = mean_users[:, :, None] * (self.service_shares * rates)
        services = np.arange(means.shape[2])
        streams = branch(seed, Purpose.USERS, instants[:, None, None], self._ids[:, None], services)
        stream, rank = ranks_within(poisson(streams, means).ravel())
        instant, source, service = (index.ravel()[stream] for index in np.indices(means.shape))
        keys = branch(streams.ravel()[stream], rank)
        found = np.searchsorted(self._cumulative[:-1], source + uniform(keys))
        return Users(instant, self._order[found], service, keys)
