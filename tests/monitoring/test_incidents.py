import numpy as np
import polars as pl
import pytest

from cellfield import Network
from cellfield.monitoring.incidents import join_alarms
from cellfield.monitoring.kinds import KINDS, Detection
from cellfield.monitoring.severity import severity
from cellfield.workflows.alarm_log import AlarmLog


def joined(*alarms):
    """The steps of each incident, from alarms as (step, kind, cells, age)."""
    events = [
        {"step": step, "kind": kind, "cause": KINDS[kind].cause, "cells": cells, "age": age}
        for step, kind, cells, age in alarms
    ]
    return [[event["step"] for event in incident.events] for incident in join_alarms(events)]


def test_alarms_join_by_time_place_and_kind():
    assert joined(
        (0, "regional", [1, 2], 0),
        (1, "slow", [2, 3], 0),
        (1, "regional", [8], 0),
        (2, "missing", [2], 0),
        (4, "regional", [3], 0),
        (8, "regional", [3], 0),
    ) == [[0, 1, 4], [1], [2], [8]]


def test_a_fault_that_has_not_recovered_goes_on_after_a_night_and_joins_its_parts():
    parts = (0, "regional", [1, 2], 0), (1, "regional", [5, 6], 0), (2, "regional", [9], 0)
    assert joined(*parts, (14, "regional", [1, 2, 5, 6], 14)) == [[0, 1, 14], [2]]


def test_a_network_wide_fault_does_not_swallow_a_local_one():
    wide = list(range(100))
    assert joined((0, "regional", [1, 2], 0), (9, "network", wide, 0), (10, "network", wide, 10)) == [
        [0],
        [9, 10],
    ]


def of_sites(n_cells, *faults):
    """The cells of each incident in three weeks, from faults as (first hour, hours, cause, cell)."""
    plain = {"kind": "kpi", "traffic": 1.0, "p_value": 1e-9, "severity": "major", "evidence": []}
    plain |= {"bad": 0, "expected": 0.0}
    events = [
        plain | {"tick": float(first + age), "age": age, "cause": cause, "cells": [cell], "incident": None}
        for first, hours, cause, cell in faults
        for age in range(hours)
    ]
    log = AlarmLog.empty(1, 0.01, Network.from_sites(np.arange(n_cells) // 3))
    scores = pl.DataFrame([{"tick": float(hour)} for hour in range(504)], log.scores.schema)
    return [sorted(cells) for cells in log.revised(scores, events, []).register["cells"]]


SOURCE = (400, 9, "interference", "A"), (400, 9, "interference", "B"), (402, 1, "interference", "C")


def test_with_sites_alone_what_begins_together_is_one_incident_and_keeps_its_cells():
    others = (400, 9, "demand", "D"), (405, 3, "interference", "E")
    assert of_sites(300, *SOURCE, *others) == [["A", "B", "C"], ["D"], ["E"]]
    assert of_sites(300, (400, 2, "transport", "A"), (400, 2, "transport", "B")) == [["A"], ["B"]]


def test_faults_stay_apart_in_a_network_that_is_large_or_often_has_them():
    assert of_sites(30_000, *SOURCE) == [["A"], ["B"], ["C"]]
    earlier = [(hour, 1, "interference", f"X{hour}") for hour in range(0, 395, 5)]
    assert of_sites(300, *earlier, *SOURCE)[-3:] == [["A"], ["B"], ["C"]]


@pytest.mark.parametrize(("n_named", "of_sites_alone"), [(10, "major"), (40, "critical")])
def test_with_sites_alone_a_few_sites_are_not_the_whole_network(n_named, of_sites_alone):
    alarm = Detection("network", np.arange(n_named), 1e-6)
    assert severity(alarm, True, Network.from_sites(np.arange(100) // 3)) == of_sites_alone
    assert severity(alarm, True, Network.square(10, 10)) == "critical"


@pytest.mark.parametrize(
    ("n_missing", "n_cells", "rank"), [(3, 4, "major"), (4, 4, "critical"), (30, 40, "critical")]
)
def test_a_gap_in_three_cells_is_not_critical_however_small_the_network(n_missing, n_cells, rank):
    gap = Detection("missing", np.arange(n_missing), 1e-6, cause="counters")
    assert severity(gap, False, Network.from_sites(np.arange(n_cells))) == rank
