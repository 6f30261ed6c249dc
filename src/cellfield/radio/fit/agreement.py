"""The scenario that is like a measured network, and how well it does on the snapshots that it did not see."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from cellfield.core.errors import InputError, option
from cellfield.radio.fit.first_guess import first_guess, users_per_load, with_geometry
from cellfield.radio.fit.matching import matched, padded, solved, with_shadowing
from cellfield.radio.fit.measured import MeasuredNetwork, known_means, ratio_of_sums
from cellfield.radio.scenario import Scenario
from cellfield.radio.solvers import lte

# A cell fits if its mean PRB use is within the larger of the first two, and it carries the third of its load.
_PRB_POINTS, _PRB_SHARE, _LEAST_CARRIED = 0.05, 0.25, 0.9
_ODD_COST = 5


@dataclass(frozen=True, eq=False)
class FittedNetwork:
    """A fitted scenario, and its agreement with the counters.

    Attributes:
        cells: for each with counters, its mean `load`, the `carried_share` of that, its mean `prb` and
            `simulated_prb`, its `prb_cost` relative to the median, and any `misfit` in words.
        n_held_out: how many snapshots that is for. If 0, it is for those of the fit.
        prb_error, proportional_error: the mean absolute error of a cell's PRB use in one snapshot, by the
            simulator and by scaling it with the cell's load. NaN without PRB use.
    """

    scenario: Scenario
    measured: MeasuredNetwork
    cells: pl.DataFrame
    n_held_out: int
    prb_error: float
    proportional_error: float


def fit_network(whole: MeasuredNetwork) -> FittedNetwork:
    """Fit the cells that have a position."""
    if not whole.is_placed[: whole.n_counted].any():
        raise InputError(f"A simulation needs the cells' positions. Analyze with {option('cells')}.")
    measured = with_geometry(whole)
    deployment = matched(with_shadowing(first_guess(measured), measured), measured)
    n_cells = measured.n_counted
    rows = measured.is_held_out | ~measured.is_held_out.any()
    loads, prb = measured.loads[rows].astype(float), measured.prb[rows].astype(float)
    users = padded(np.where(np.isnan(loads), measured.usual_loads.mean(axis=0), loads), measured)
    cells = solved(deployment, np.nan_to_num(users).clip(0) * users_per_load(measured)).cells[:, :, :n_cells]
    is_known, simulated = ~np.isnan(loads + prb), np.minimum(cells[:, lte.LOAD], 1)
    cost = (deployment.cells.given("demand_factor", 1) / deployment.cells.given("rate_factor", 1))[:n_cells]
    table = pl.DataFrame(
        {
            "cell": measured.cells["name"][:n_cells],
            "load": known_means(loads),
            "carried_share": ratio_of_sums(lte.served_mbps(cells), cells[:, lte.OFFERED], ~np.isnan(loads)),
            "prb": ratio_of_sums(prb, 1, is_known),
            "simulated_prb": ratio_of_sums(simulated, 1, is_known if measured.has_prb else ~np.isnan(loads)),
            "prb_cost": cost if measured.has_prb else np.full(n_cells, np.nan),
        },
        nan_to_null=True,
    )
    scaled = np.minimum(loads * np.nan_to_num(measured.prb_per_load), 1)
    errors = [
        float(np.abs(each - prb)[is_known].mean()) if is_known.any() else np.nan
        for each in (simulated, scaled)
    ]
    return FittedNetwork(
        deployment.scenario, measured, _with_misfits(table), int(measured.is_held_out.sum()), *errors
    )


def _with_misfits(cells: pl.DataFrame) -> pl.DataFrame:
    prb, cost = pl.col("prb"), pl.col("prb_cost")
    error, allowed = pl.col("simulated_prb") - prb, pl.max_horizontal(_PRB_POINTS, _PRB_SHARE * prb)
    reasons = {
        "simulated PRB use is too high": error > allowed,
        "simulated PRB use is too low": -error > allowed,
        # A cell that is really full turns demand away too.
        "it cannot carry its load": (pl.col("carried_share") < _LEAST_CARRIED) & prb.is_null(),
        "its load takes far more PRBs than its site explains": cost > _ODD_COST,
        "its load takes far fewer PRBs than its site explains": cost < 1 / _ODD_COST,
    }
    return cells.with_columns(
        misfit=pl.coalesce(pl.when(holds).then(pl.lit(text)) for text, holds in reasons.items())
    )
