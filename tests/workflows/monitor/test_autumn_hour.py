"""The hour that comes twice, when no zone is given."""

from datetime import datetime

import polars as pl
import pytest
from kpi_world import HISTORY, TIMES, analysis, counters, table

import cellfield

HOUR = HISTORY + 3


@pytest.mark.parametrize(("day", "stands"), [(25, True), (17, False)])
def test_an_outage_outlasts_other_rows_for_its_hour_only_when_clocks_go_back(tmp_path, day, stands):
    stamp = pl.lit(f"{datetime(2026, 10, day, TIMES[HOUR].hour):%Y-%m-%d %H:%M}")
    first = table(counters([HOUR], [12, 13, 14], kept=0), [HOUR]).with_columns(time=stamp)
    second = table(counters(), [HOUR + 24]).with_columns(time=stamp)
    for export in (first, second, second):
        result = cellfield.watch(analysis().saved_model, export, folder=tmp_path)
        cellfield.write_outputs(result, tmp_path)
    (outage,) = result.log.incidents.filter(cause="outage").rows(named=True)
    assert (outage["status"], outage["closed_as"]) == (("open", None) if stands else ("closed", "withdrawn"))


@pytest.mark.parametrize(("kept", "exception"), [(0, ", except in the cells with an alarm"), (1, "")])
def test_one_note_says_what_the_repeated_hour_replaces(tmp_path, kept, exception):
    stamp = pl.lit(f"{datetime(2026, 10, 25, TIMES[HOUR].hour):%Y-%m-%d %H:%M}")
    first = table(counters([HOUR], [12, 13, 14], kept=kept), [HOUR]).with_columns(time=stamp)
    second = table(counters([HOUR + 24], [30], demand=9), [HOUR + 24]).with_columns(time=stamp)
    notes = []
    for export in (first, first, second):
        result = cellfield.watch(analysis().saved_model, export, folder=tmp_path)
        cellfield.write_outputs(result, tmp_path)
        notes.append([note.split(".")[0] for note in result.notes if "timezone" in note])
    assert notes == [[], [], [f"2026-10-25 03:00 came again, and replaces the earlier one{exception}"]]
