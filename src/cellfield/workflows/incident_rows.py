"""An incident as a row of incidents.csv, with a sentence on it."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from cellfield.core.wording import counted, listed
from cellfield.diagnosis.actions import NEXT_STEPS
from cellfield.diagnosis.evidence import evidence_sentence
from cellfield.monitoring.incidents import Event, Incident
from cellfield.monitoring.kinds import ABSENCES

# An incident is clear, and not chance, below this p-value: 2% a week, by Bonferroni over its 168 hours.
_CLEAR_P_VALUE = 0.02 / 168
INCIDENT_COLUMNS: dict[str, Any] = {
    "incident": pl.Int64,
    "kind": pl.String,
    "start": pl.String,
    "end": pl.String,
    "snapshots": pl.Int64,
    "bad": pl.Int64,
    "expected": pl.Float64,
    "traffic": pl.Float64,
    "p_value": pl.Float64,
    "clear": pl.Boolean,
    "explanation": pl.String,
    "cells": pl.List(pl.String),
    "cause": pl.String,
    "severity": pl.String,
    "status": pl.String,
    "closed_as": pl.String,
    "merged_into": pl.Int64,
    # The ticks of its first and last alarm, which are kept but not shown.
    "first_tick": pl.Float64,
    "last_tick": pl.Float64,
}
NEXT_STEP = (
    pl.when(closed_as="merged")
    .then(pl.format("See incident {}, which this turned out to be part of.", "merged_into"))
    .when(closed_as="learnt")
    .then(pl.lit("Check these cells: a new model takes this for usual, so it may not have ended."))
    .when(closed_as="dropped")
    .then(pl.lit("Check that these cells were retired: a new model lacks them, so it may not have ended."))
    .when(closed_as="withdrawn")
    .then(pl.lit("Nothing: counters or a calendar that came later refute it."))
    .when(severity="info")
    .then(pl.lit("Nothing for now: it was unusual, but no harm to users shows."))
    .otherwise(pl.col("cause").replace(NEXT_STEPS))
    .alias("next_step")
)


def incident_row(
    incident: Incident, closed_as: str | None, labels: Mapping[float, str], unit: str
) -> dict[str, Any]:
    """All but its number. `labels` has the time of each tick, and `unit` is a snapshot's name."""
    worst, events = incident.worst, incident.events
    p_value, ticks = min(event["p_value"] for event in events), sorted({event["tick"] for event in events})
    # A CUSUM ("slow") alarm fires just past its threshold, so only repeats can make it clear.
    is_repeated = sum(event["kind"] == "slow" for event in events) >= 3
    return {
        "kind": worst["kind"],
        "start": labels[ticks[0]],
        "end": labels[ticks[-1]],
        "snapshots": len(ticks),
        "bad": worst["bad"],
        "expected": worst["expected"],
        "traffic": float(f"{sum(event['traffic'] for event in events):.6g}"),
        "p_value": p_value,
        "clear": p_value < _CLEAR_P_VALUE or is_repeated,
        "explanation": _explanation(incident, len(ticks) > 1, unit) + _remaining(incident) * (not closed_as),
        "cells": incident.cells,
        "cause": incident.cause,
        "severity": incident.severity,
        "status": "closed" if closed_as else "open",
        "closed_as": closed_as,
        "first_tick": ticks[0],
        "last_tick": ticks[-1],
    }


def _remaining(incident: Incident) -> str:
    """Of an outage that is mostly over, the cells that are still out."""
    last = [cell for each in incident.events if each["step"] == incident.last for cell in each["cells"]]
    is_less = incident.cause in ABSENCES and len(last) < len(incident.named)
    return f" Its last alarm named only {listed(last)}." * is_less


def explained_cells(incident: Incident) -> list[str]:
    """The cells that its explanation is about. Over the whole incident, others may come and go."""
    worst = incident.worst
    if worst["kind"] != "kpi" and not _evidence(worst, worst["cells"]):
        return incident.cells if worst["kind"] in ("missing", "sleeping") else list(worst["cells"])
    # The evidence is of the cells named then, which are listed as the whole incident ranks them.
    then = set(worst["cells"])
    return [cell for cell in incident.cells if cell in then] or list(worst["cells"])


def _evidence(alarm: Event, cells: list[str]) -> str:
    return "" if alarm["kind"] == "missing" else evidence_sentence(alarm["cause"], cells, alarm["evidence"])


def _explanation(incident: Incident, lasted: bool, unit: str) -> str:
    """A sentence on an incident's worst snapshot. `lasted` if it spans more than one."""
    worst, cells, named = incident.worst, incident.cells, explained_cells(incident)
    kind, size, around = worst["kind"], len(named), cells[0] if cells else ""
    if sentence := _evidence(worst, named):
        is_part = sum(each["step"] == worst["step"] for each in incident.events) > 1
        told = "one part" if is_part else f"its worst {unit}"
        in_all = f" That was {told}: the whole incident has {counted(len(cells), 'cell')}."
        return sentence + in_all * (len(named) < len(cells))
    if kind == "kpi":
        return f"The KPIs of {listed(named)} were unusual taken together, though none was by itself."
    if kind == "missing" and worst["cause"] == "outage":
        return f"No counters arrived for {listed(cells)}, and their neighbours took load: they were out."
    if kind == "sleeping":
        return (
            f"{listed(cells)} carried almost no traffic at a time when there usually is some. "
            "This is not congestion: check for a sleeping, locked or dead cell."
        )
    if kind == "missing":
        return (
            f"No counters arrived for {listed(cells)}, or only blank, coded or stuck ones. "
            "This is not congestion: check the export and the link to these cells."
        )
    seen, usual = worst["impaired"], worst["expected_impaired"]
    bad = "bad" if (seen, usual) == (worst["bad"], worst["expected"]) else "degraded or bad"
    expected = f"about {usual:,.0f} would be usual" if usual > 0.5 else "none usually are"
    when = "At its worst, " if lasted else ""
    were = "was" if seen == 1 else "were"
    if kind == "network":
        return f"{when}{counted(seen, 'cell')} {were} {bad} across the network, where {expected}."
    if kind == "regional" and seen == size == 1:
        return f"{around} was {bad}, which the model did not expect."
    count = f"{seen:,} of {counted(size, 'cell')}"
    if kind == "slow":
        lasting = f"Cells around {around} were slightly worse than usual for {unit}s on end"
        return f"{lasting}: {count} {were} {bad}, where {expected}."
    return f"{when}{count} around {around} {were} {bad}, where {expected}."
