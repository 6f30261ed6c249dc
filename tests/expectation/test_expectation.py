"""The expected bands, on days that the fit has not seen."""

from functools import cache

import numpy as np
import pytest
from kpi_world import HISTORY, HOURS, KPIS, NAMES, NIGHT, SAVER, TIMES, analysis, counters

import cellfield

PAST, LATER = slice(HISTORY), slice(HISTORY, HOURS)


def series(values, rows):
    """The states, loads, times and KPIs that a monitor takes."""
    kpis = {name: values[name][rows] for name in KPIS}
    return (
        (kpis["prb"] > 0.7).astype(int),
        values["users"][rows],
        np.array(TIMES, "datetime64[s]")[rows],
        kpis,
    )


def bands(monitor):
    return monitor.kpi_bands(*series(counters(), LATER), np.arange(len(NAMES)))


@cache
def healthy_bands():
    return bands(analysis().monitor)


@pytest.mark.parametrize("name", ["load", "prb", "throughput", "cqi", "interference", "drops", "handover"])
def test_a_band_holds_about_95_percent_of_healthy_values(name):
    value, low, high = healthy_bands()[name][..., :SAVER]
    np.testing.assert_allclose(
        value, counters()["users" if name == "load" else name][LATER, :SAVER], rtol=1e-6
    )
    assert 0.92 < np.mean((low <= value) & (value <= high)) < 0.99


def test_a_band_is_as_narrow_as_the_noise_that_load_and_hour_leave():
    for name, noise in (("load", 0.08), ("throughput", 0.07)):
        _, low, high = healthy_bands()[name]
        assert np.nanmedian(np.log(high / low)) == pytest.approx(4 * noise, rel=0.3)


def test_a_carrier_that_is_off_by_habit_has_no_band_and_may_be_unavailable():
    night = NIGHT[LATER]
    np.testing.assert_array_equal(np.isnan(healthy_bands()["prb"][1, :, SAVER]), night)
    least = healthy_bands()["availability"][1]
    assert (least[night, SAVER] == 0).all() and (least[12::24, SAVER] > 0.5).all()
    assert (least[:, :SAVER] > 0.5).all()


def test_a_fault_in_a_tenth_of_the_history_does_not_drag_the_bands():
    cells = [12, 13, 14]
    *history, kpis = series(counters(range(100, 134), cells, cqi=-3, speed=0.4, noise_db=8), PAST)
    found = bands(cellfield.Monitor(analysis().monitor.model).calibrate(*history, kpis=kpis))
    for name in ("throughput", "cqi", "interference"):
        ends, healthy = found[name][1:, :, cells], healthy_bands()[name][1:, :, cells]
        # Least squares would move an end by more than the band's whole width.
        assert np.mean(np.abs(ends - healthy) / (healthy[1] - healthy[0])) < 0.15, name


@pytest.mark.parametrize("collapses", [False, True])
def test_a_busy_cells_throughput_has_a_wide_band_only_in_a_network_where_it_collapses(collapses):
    values = counters()
    prb = values["prb"] = (1.25 * values["prb"]).clip(max=1)
    values["throughput"] *= np.minimum((1 - 0.97 * prb) / 0.25, 1) ** collapses
    *history, kpis = series(values, PAST)
    monitor = cellfield.Monitor(analysis().monitor.model).calibrate(*history, kpis=kpis)
    value, low, high = monitor.kpi_bands(*series(values, LATER), np.arange(len(NAMES)))["throughput"]
    assert np.mean((value < low)[prb[LATER] > 0.9]) < 0.1
    assert (np.median((low / high)[(prb[LATER] > 0.85) & (prb[LATER] < 0.9)]) < 0.4) == collapses
