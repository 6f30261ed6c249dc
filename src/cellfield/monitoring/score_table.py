"""The snapshots' scores as the table that `Monitor.score` describes."""

from itertools import starmap
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtr

from cellfield.monitoring.alarms import SnapshotScore
from cellfield.monitoring.null_model import NullModel
from cellfield.monitoring.snapshots import Snapshots
from cellfield.monitoring.thresholds import Thresholds

EVENT_FIELDS: dict[str, Any] = {
    "kind": pl.String,
    "cells": pl.List(pl.Int64),
    "bad": pl.Int64,
    "expected": pl.Float64,
    "impaired": pl.Int64,
    "expected_impaired": pl.Float64,
    "traffic": pl.Float64,
    "p_value": pl.Float64,
    "cause": pl.String,
    "severity": pl.String,
    "age": pl.Float64,
    "evidence": pl.List(
        pl.Struct({"kpi": pl.String, "value": pl.Float64, "usual": pl.Float64, "is_unusual": pl.Boolean})
    ),
}
OPEN_FIELDS: dict[str, Any] = {"cause": pl.String, "cell": pl.Int64, "age": pl.Float64}


def score_table(
    snapshots: Snapshots, scores: list[SnapshotScore], null_model: NullModel, thresholds: Thresholds
) -> pl.DataFrame:
    """A row for each snapshot, with the band in which its share of bad cells raises no alarm."""
    known, bad = (np.array([getattr(each, name) for each in scores], int) for name in ("known", "bad"))
    tested = np.array(["network" in each.statistics for each in scores], bool)
    counts, scatter = np.where(tested, known, np.nan), null_model.scatters[-1]
    modelled = np.array([each.modelled for each in scores])
    chance = max(float(ndtr(-null_model.network_z_score(thresholds.limit("network")))), 1e-15)
    low, high = (scatter.highest_count(np.maximum(known, 1), modelled, p) for p in (1 - chance, chance))
    p_values = [min(1.0, *starmap(thresholds.p_value, each.statistics.items())) for each in scores]
    alarms = [each.alarms for each in scores]
    cells = [list(dict.fromkeys(cell for alarm in each for cell in alarm["cells"])) for each in alarms]
    columns = {
        # Polars takes no NumPy unit coarser than milliseconds.
        "time": snapshots.times.astype("datetime64[us]") if snapshots.dated else snapshots.times,
        "alarm": pl.Series([bool(each) for each in alarms], dtype=pl.Boolean),
        "kind": pl.Series([each[0]["kind"] if each else None for each in alarms], dtype=pl.String),
        "cells": pl.Series(cells, dtype=pl.List(pl.Int64)),
        "known": known,
        "bad": bad,
        "observed_share": bad / counts,
        "expected_share": np.where(tested, scatter.mean(modelled), np.nan),
        "low_share": low / counts,
        "high_share": high / counts,
        "p_value": pl.Series(p_values, dtype=pl.Float64),
        "events": pl.Series(alarms, dtype=pl.List(pl.Struct(EVENT_FIELDS))),
        "open": pl.Series([each.still_open for each in scores], dtype=pl.List(pl.Struct(OPEN_FIELDS))),
    }
    return pl.DataFrame(columns, nan_to_null=True)
