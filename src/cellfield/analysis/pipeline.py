"""From exports to an analysis."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from cellfield.analysis.result import Analysis
from cellfield.analysis.settings import TABLE_OPTIONS, Settings, gather_settings
from cellfield.errors import InputError
from cellfield.estimation import fit, learn_network
from cellfield.monitoring import Monitor
from cellfield.tables import Observations, read_network, read_observations, suggest_congestion_rule
from cellfield.whatif import Refusal, busy_hour, stress_curve

# Called with the name of a step, and the share of it that is done.
StepProgress: TypeAlias = Callable[[str, float], None]

_LEARNT = (
    "No --neighbours, --site or --cells was given, so the neighbours were learnt from the states. "
    "Real ones give a more reliable result."
)


def analyze(
    kpis: Any = None,
    *,
    settings: str | Path | None = None,
    progress: StepProgress | None = None,
    **options: Any,
) -> Analysis:
    """Read exports, fit a model, find the unusual times and work out the headroom. Nothing is written.

    Args:
        kpis: a path, a wildcard, a Polars or pandas frame, or a list of those, with a row per cell and time.
        settings: an earlier run's settings.toml, for whatever is not given here.
        progress: called with the name of a step, and the share of it that is done.
        options: those of `cellfield analyze`, with underscores: `time`, `cell`, `load`, `bad`, `site`,
            `cells`, `neighbours`, `radius_m` and so on. `cells` and `neighbours` may be frames too.

    Raises:
        InputError: if a file or an option is wrong, or nothing can be fitted.
    """
    options["kpis"] = kpis
    frames = {name: options.pop(name) for name in TABLE_OPTIONS if _has_frame(options.get(name))}
    return run(gather_settings(options | {"frames": tuple(frames)}, settings), progress, frames)


def run(
    settings: Settings, progress: StepProgress | None = None, frames: Mapping[str, Any] | None = None
) -> Analysis:
    """`analyze` with checked settings. `frames` holds the tables that are in memory, by option."""
    step = progress or (lambda name, share: None)
    tables = {name: getattr(settings, name) for name in TABLE_OPTIONS} | dict(frames or {})
    step("Reading", 0)
    observations = read_observations(tables["kpis"], settings.source)
    network, network_notes = read_network(
        observations,
        cells_file=tables["cells"],
        neighbours_file=tables["neighbours"],
        radius_m=settings.radius_m,
        nearest=settings.nearest,
    )
    _check_both_states_occur(observations)
    states, loads, times = observations.states(), observations.loads, observations.times

    if settings.learns_neighbours:
        step("Learning the neighbours", 0)
        network = learn_network(states, loads, times=times, names=network.names, seed=settings.seed)
        network_notes += (_LEARNT,)
    step("Fitting", 0)
    fitted = fit(network, states, loads, times=times, seed=settings.seed, progress=partial(step, "Fitting"))
    step("Checking the fit", 0)
    _ = fitted.notes  # The intervals and the check are computed when first asked for.

    step("Looking for unusual times", 0)
    monitor = Monitor(fitted.model, settings.false_alarm_rate).calibrate(states, loads, times)
    step("Looking for unusual times", 0.5)
    scores = monitor.score(states, loads, times)

    step("Raising the load", 0)
    reference = None if loads is None else busy_hour(loads, times)
    stress = stress_curve(fitted, reference, settings.seed, partial(step, "Raising the load"))
    if isinstance(stress, Refusal) and stress.rule_may_help:
        stress = Refusal(f"{stress.reason} {_rule_to_try(observations)}", rule_may_help=True)
    return Analysis(
        settings, observations, fitted, scores, reference, stress, observations.notes + network_notes
    )


def _has_frame(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return any(hasattr(item, "select") or hasattr(item, "iloc") for item in items)


def _check_both_states_occur(observations: Observations) -> None:
    rule, observed = observations.source.bad, observations.observed
    if rule and observed and observations.bad in (0, observed):
        problem = "No cell is ever bad" if observations.bad == 0 else "Every cell is always bad"
        raise InputError(
            f"{problem}: `{rule}` holds in {observations.bad:,} of {observed:,} known rows. "
            f"Check the rule's limit and its unit, such as 0.8 against 80. {_rule_to_try(observations)}"
        )


def _rule_to_try(observations: Observations) -> str:
    rule = suggest_congestion_rule(observations)
    if rule is None or rule == observations.source.bad:
        return (
            "Try a rule on how full a cell is, such as prb_used / prb_available > 0.8, with a measure of "
            "demand, such as connected users, as the load."
        )
    return f"With a measure of demand as the load, try this rule as --bad: {rule}"
