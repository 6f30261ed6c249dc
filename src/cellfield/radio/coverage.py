"""What a test phone would measure at given places, with every cell at full power and no shadowing."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from cellfield.core.arrays import Floats, Ints
from cellfield.core.compiling import kernel
from cellfield.core.simd import WIDTH, store
from cellfield.radio.channel.links import Links, interference_w
from cellfield.radio.deployment import Deployment
from cellfield.radio.traffic.user_points import outdoor_places, reach_m
from cellfield.radio.units import dbm

_PIXELS = 280  # along a raster's longer side


class Survey(NamedTuple):
    """For each place outdoors: the strongest cell, its received power at full load, and the SINR."""

    cell: Ints
    level_dbm: Floats
    sinr_db: Floats


class Raster(NamedTuple):
    """A survey of (rows, columns) pixels. Far from its sites, the cell is -1 and the values are NaN."""

    x_m: Floats
    y_m: Floats
    survey: Survey


def survey(deployment: Deployment, positions_m: Floats, only_carrier: int | None = None) -> Survey:
    """Survey (P, 2) places on one carrier or all, out of sight unless `line_of_sight` is "always"."""
    scenario, cells, n_places = deployment.scenario, deployment.cells, len(positions_m)
    local_m = positions_m - cells.origin_m
    places = outdoor_places(scenario, local_m)
    power_w = cells.power_w.astype(np.float32)
    instant = np.zeros(n_places, dtype=np.int64)
    site: Ints = instant
    best, signal_w, others_w = np.full(n_places, -1), np.zeros(n_places), np.zeros(n_places)
    for carrier in range(cells.carrier.max() + 1) if only_carrier is None else [only_carrier]:
        if len(deployment.channel.heard_cells.heard) > 1:
            site = cells.nearest_site(carrier, local_m)
        links = deployment.channel.link(places, site, instant, power_w[None], None)
        _keep_stronger(links, power_w, np.empty(WIDTH, dtype=np.float32), best, signal_w, others_w)
    floor_w = deployment.noise_w[best]
    return Survey(best, dbm(signal_w), 10 * np.log10(signal_w / (others_w + floor_w)))


def raster(deployment: Deployment, carrier: int) -> Raster:
    """Survey one carrier over the whole network."""
    cells, layout = deployment.cells, deployment.scenario.layout
    hexagon_reach_m = layout.site_spacing_m * (0.6 + layout.jitter_share)  # A corner is 0.58 spacings away.
    margin_m = reach_m(deployment.scenario) if layout.cells else hexagon_reach_m
    sites_m = cells.positions_m + cells.origin_m
    low_m, high_m = sites_m.min(axis=0) - margin_m, sites_m.max(axis=0) + margin_m
    step_m = (high_m - low_m).max() / _PIXELS
    x_m, y_m = (np.arange(low + step_m / 2, high, step_m) for low, high in zip(low_m, high_m, strict=True))
    xy_m = np.stack(np.meshgrid(x_m, y_m), axis=-1)
    near = np.asarray(KDTree(sites_m[cells.carrier == carrier]).query(xy_m)[0]) <= max(margin_m, step_m)
    whole = Survey(np.full(near.shape, -1), np.full(near.shape, np.nan), np.full(near.shape, np.nan))
    whole.cell[near], whole.level_dbm[near], whole.sinr_db[near] = survey(deployment, xy_m[near], carrier)
    return Raster(x_m, y_m, whole)


@kernel
def _keep_stronger(
    links: Links, power_w: Floats, heard_w: Floats, best: Ints, signal_w: Floats, others_w: Floats
) -> None:
    """Update a place's best cell, signal and interference if its server in `links` is stronger."""
    for vector in range(len(links.zone)):
        store(heard_w, (0,), interference_w(links, vector, power_w))
        for lane in range(WIDTH):
            slot = vector * WIDTH + lane
            place, cell = links.user[slot], links.server[0, slot]
            level_w = power_w[cell] * links.server_gain[0, slot]
            if place >= 0 and level_w > signal_w[place]:
                best[place], signal_w[place], others_w[place] = cell, level_w, heard_w[lane]
