"""From a saved model, an analysis or a fit to a stress test."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from cellfield.capacity.base_case import BaseCase
from cellfield.capacity.load_history import WholeHistory
from cellfield.capacity.refusal import Refusal
from cellfield.capacity.starting_point import find_starting_point
from cellfield.capacity.stress_test import run_stress_test
from cellfield.capacity.tightest_hour import at_tightest_hour
from cellfield.core.arrays import Bools, Floats
from cellfield.core.errors import InputError, option
from cellfield.core.options import takes
from cellfield.estimation.fit_result import Fit
from cellfield.estimation.inputs import as_labels, as_times
from cellfield.model.loads import load_rows
from cellfield.model.model import Model
from cellfield.network.graph import Network
from cellfield.parallel.slabs import Slabs
from cellfield.radio.files.change_table import read_changes
from cellfield.radio.fit.measured import MeasuredNetwork
from cellfield.tables.checks.wild_loads import drop_wild_loads
from cellfield.tables.topology.coordinates import projected, refuse_degrees
from cellfield.workflows.model_file import SavedModel, load_model
from cellfield.workflows.simulate.measuring import full_prb, measured_by_reference
from cellfield.workflows.stress.change_alone import ChangeAlone
from cellfield.workflows.stress.growth_table import cell_numbers, growth_per_cell
from cellfield.workflows.stress.named_cells import by_model_names, rows_off
from cellfield.workflows.stress.network_change import change_outcome
from cellfield.workflows.stress.stated_scenario import StatedEvent, StatedScenario
from cellfield.workflows.stress.stress_arguments import StressArguments
from cellfield.workflows.stress.stress_result import Stress


@takes(StressArguments)
def stress(options: StressArguments) -> Stress | Refusal:
    """Work out the headroom, the tipping point, the weakest region and the cells to relieve first.

    Shares and growths are fractions: 0.2 is 20%. If the data cannot support a test, the `Refusal` says why.

    Args:
        source: a model file or an analysis; or a `Fit` or `Model` of two states, which needs `loads`.
        loads: (T, N) the history, whose tightest hour is the reference; or (N,) the reference itself.
        states: (T, N) as for `fit`. With them, the reference starts from its observed share of bad cells.
        times: (T,) dates. Without them, the busiest 24th of the rows stand for the busy hour.
        growth: one growth for all cells, (N,), {cell name: growth}, or a file or frame of both. An event's
            growth comes on top of it.
        event_at: a cell, or a point: longitude and latitude if the cells had them, or else metres.
        off: cells or sites to switch off. Their load moves to others.
        change: a file or frame with rows of the site table to add or alter. With this or `off`, even a
            `Refusal` has `cells`, which say where the load goes.
    """
    saved = None if isinstance(options.source, Fit | Model) else load_model(options.source)
    basis, off = _base_case(options, saved), _names(options.off)
    is_changed = bool(off) or options.change is not None
    if isinstance(basis, Refusal):
        return _change_alone(options, saved, basis) if is_changed and saved and saved.measured else basis
    if options.hour is not None:
        basis = basis.at_hour(options.hour)
    elif options.limit is not None:
        basis = at_tightest_hour(basis, options.limit, options.seed)
    network = basis.model.network
    stated, scenario = _load_scenario(options, network)
    if is_changed:
        measured = (saved and saved.measured) or measured_by_reference(
            network, saved.sites if saved else None, basis
        )
        stated = _with_change(
            stated, options, network, measured, basis, basis.reference.loads.mean(axis=0), scenario
        )
        assert stated.change is not None
        scenario = stated.change.growth, scenario[1]
    elif options.growth is None and not (stated.event or stated.held):
        return Stress(**vars(run_stress_test(basis, options, None, options.progress)), saved=saved)
    return Stress(
        **vars(run_stress_test(basis, options, scenario, options.progress)), stated=stated, saved=saved
    )


def _names(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _load_scenario(options: StressArguments, network: Network) -> tuple[StatedScenario, tuple[Floats, Bools]]:
    """The growth, the event and the held cells: as stated, and as (N,) growths and (N,) held cells."""
    held, names, event = cell_numbers(network, _names(options.hold), "hold"), network.names, None
    growths = growth_per_cell(network, 0.0 if options.growth is None else options.growth)
    by_name = {names[cell]: float(growths[cell]) for cell in np.flatnonzero(growths)}
    is_uniform = bool(by_name) and not np.ptp(growths)
    if options.event_at is not None:
        place, reached = _cells_in_reach(network, options.event_at, options.event_radius)
        extra = growth_per_cell(network, options.event_growth) * reached
        growths = growths + extra + growths * extra
        unit = "metres" if network.origin_deg is None else "longitude, latitude"
        cells = [names[cell] for cell in np.flatnonzero(reached)]
        event = StatedEvent(place, unit, options.event_radius, options.event_growth, cells)
    stated = StatedScenario(by_name, is_uniform, event, [names[cell] for cell in held], None)
    return stated, (growths, np.isin(np.arange(network.n_nodes), held))


def _with_change(
    stated: StatedScenario,
    options: StressArguments,
    network: Network,
    measured: MeasuredNetwork,
    basis: BaseCase | None,
    loads: Floats,
    scenario: tuple[Floats, Bools],
    full_prb: float = 1,
) -> StatedScenario:
    notes: list[str] = []
    off = rows_off(measured, _names(options.off), notes)
    changes = [] if options.change is None else read_changes(options.change, notes, option("change"))
    changes = by_model_names(measured, changes)
    outcome = change_outcome(network, measured, basis, loads, scenario, off, changes, options.seed, full_prb)
    return replace(stated, change=replace(outcome, notes=(*notes, *outcome.notes)))


def _change_alone(options: StressArguments, saved: SavedModel, refusal: Refusal) -> ChangeAlone:
    """Without a base case, a change starts from the mean loads of the busy hour, or of all times."""
    assert saved.measured is not None
    usual, network, full = saved.measured.usual_loads, saved.model.network, full_prb(saved.source)
    hour = int(np.nansum(usual, axis=1).argmax()) if options.hour is None else options.hour
    if options.hour is not None and not (
        len(usual) > 1 and 0 <= hour < len(usual) and np.isfinite(usual[hour]).any()
    ):
        raise InputError(f"The history has no loads for hour {hour}.")
    stated, scenario = _load_scenario(options, network)
    stated = _with_change(stated, options, network, saved.measured, None, usual[hour], scenario, full)
    assert stated.change is not None
    reference = f"the mean loads of the hour from {hour:02d}:00" if len(usual) > 1 else "the mean loads"
    return ChangeAlone(
        refusal.reason, stated=stated, change=stated.change, reference=reference, full_prb=full, saved=saved
    )


def _base_case(options: StressArguments, saved: SavedModel | None) -> BaseCase | Refusal:
    source, loads, states, times = options.source, options.loads, options.states, options.times
    if isinstance(source, Fit | Model):
        if loads is None:
            raise InputError("A fit or a model holds no loads. Give the history's, or one row to start from.")
        network = (source.model if isinstance(source, Fit) else source).network
        rows = drop_wild_loads(Slabs.of(load_rows(loads, network)[0]))[0]
        labels = None if states is None else as_labels(states, network)
        stamps = np.arange(len(rows)) if times is None else as_times(times)
        if len(stamps) != len(rows) or (labels is not None and len(labels) != len(rows)):
            raise InputError(f"States and times need a row for each of the {len(rows):,} rows of loads.")
        history = WholeHistory(network, stamps, rows, None if labels is None else Slabs.of(labels), {})
        return find_starting_point(source, history, seed=options.seed).basis
    if any(each is not None for each in (loads, states, times)):
        raise InputError(
            f"A saved model brings its own loads. Change them with {option('hour')} or {option('growth')}."
        )
    basis = saved.basis if saved else None
    if basis is None:
        raise InputError("This model was saved without what stress needs. Run `cellfield analyze` again.")
    return basis


def _cells_in_reach(
    network: Network, place: str | tuple[float, float], radius_m: float
) -> tuple[str | tuple[float, float], Bools]:
    """The place as a cell or a point, and (N,) the cells within the radius of it."""
    if network.positions_m is None:
        raise InputError(
            f"An event needs the cells' positions. Analyze with {option('cells')}, or list the growths."
        )
    if isinstance(place, str) and place not in network.names:
        with suppress(ValueError):
            east, north = map(float, place.split(","))
            place = east, north
    if isinstance(place, str):
        point = network.positions_m[cell_numbers(network, [place], "put the event at")[0]]
    else:
        point = np.asarray(place, float)
        if network.origin_deg is not None:
            point = projected(point[None], network.origin_deg)[0]
        else:
            refuse_degrees(point, network.positions_m, "The event")
    distances_m = np.linalg.norm(network.positions_m - point, axis=1)
    if np.isnan(distances_m).all():
        raise InputError(f"The position of {place} is unknown. Put the event at another cell, or at a point.")
    if np.nanmin(distances_m) > radius_m:
        form = "x,y in metres" if network.origin_deg is None else "longitude,latitude"
        raise InputError(
            f"No cell is within {radius_m:,.0f} m of the event: "
            f"the nearest is {np.nanmin(distances_m):,.0f} m away. In this model a point is {form}."
        )
    return place, np.asarray(distances_m <= radius_m)
