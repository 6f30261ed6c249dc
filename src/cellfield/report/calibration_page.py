"""The page and files of `cellfield calibrate`."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import polars as pl

from cellfield.files import write_files
from cellfield.planning import Calibration
from cellfield.planning.scores import KS_1D, KS_2D, groups
from cellfield.radio import Snapshots
from cellfield.report.calibration_figures import MAX_POINTS, quantile_figure, scatter_figure
from cellfield.report.charts import Figure
from cellfield.report.page import render_page
from cellfield.report.spreadsheet import csv_bytes, json_bytes

# Each job has its own names, so that one folder can hold them all. The page comes first.
FILE_NAMES = {
    "fit": ("calibration.html", "calibration.json", "calibration-distances.csv", "calibrator.cellfield"),
    "compare": ("comparison.html", "comparison.json", "comparison-distances.csv"),
    "apply": ("calibrated.html", "calibrated.json", "calibrated.csv", "calibrated-risk.csv"),
}
_TITLES = {
    "fit": "Calibration",
    "compare": "Simulation against measurements",
    "apply": "Calibrated simulation",
}
_MAX_PAIRS, _MAX_COLUMNS = 3, 6


def write_calibration(result: Calibration, out: str | Path, inputs: Iterable[Path] = ()) -> Path:
    """Write a result's page, summary and tables, and any calibrator, in a folder. Returns the page's path."""
    job = "fit" if result.calibrator else "apply" if result.calibrated is not None else "compare"
    page, summary, table, *rest = FILE_NAMES[job]
    listed = {"parameters": result.parameters, "distances": result.distances, "risk": result.risk}
    facts = {"findings": list(map(asdict, result.findings)), "notes": result.notes}
    facts |= {name: rows.to_dicts() for name, rows in listed.items() if rows is not None}
    distances = pl.DataFrame({"check": []}) if result.distances is None else result.distances
    contents = {
        page: _page(result, _TITLES[job]).encode(),
        summary: json_bytes(facts),
        table: csv_bytes(_as_table(result) if job == "apply" else distances),
    }
    if result.risk is not None:
        contents[rest[0]] = csv_bytes(result.risk)
    if result.calibrator:
        contents[rest[0]] = result.calibrator.to_bytes()
    # An earlier run's risk would pass for this one's, so a name with no content is removed.
    write_files(Path(out), {name: contents.get(name) for name in FILE_NAMES[job]}, inputs)
    return Path(out) / page


def _as_table(result: Calibration) -> pl.DataFrame:
    calibrated = result.calibrated
    if isinstance(calibrated, Snapshots):
        return calibrated.table()
    if isinstance(calibrated, pl.DataFrame):
        return calibrated
    if hasattr(calibrated, "columns"):
        return pl.DataFrame(
            {str(name): calibrated[name].tolist() for name in calibrated.columns}, strict=False
        )
    return pl.DataFrame(
        result.shown["calibrated"], schema=result.columns.labels, orient="row", nan_to_null=True
    )


def _page(result: Calibration, title: str) -> str:
    labels, shown, distances = result.columns.labels, result.shown, result.distances
    figures: dict[str, Figure] = {}
    pairs, singles = (_worst_first(result, measure) for measure in (KS_2D, KS_1D))
    views = {"Before and after": list(shown)}
    if len(shown) == 3:
        views = {"Before": ["simulated", "measured"], "After": ["calibrated", "measured"]}
    elif "measured" in shown:
        views = {"As simulated": list(shown)}
    scatters = []
    for number, places in enumerate(pairs[:_MAX_PAIRS]):
        titles = [labels[place] for place in places]
        scatters.append(
            {f"scatter-{number}-{n}": f"{view}: {' and '.join(titles)}." for n, view in enumerate(views)}
        )
        for name, samples in zip(scatters[-1], views.values(), strict=True):
            figures[name] = scatter_figure({each: shown[each][:, places] for each in samples}, titles)
    quantiles = {f"quantiles-{place}": labels[place] for (place,) in singles[:_MAX_COLUMNS]}
    for name, (place,) in zip(quantiles, singles, strict=False):
        figures[name] = quantile_figure(
            {each: values[:, place] for each, values in shown.items()}, labels[place]
        )
    return render_page(
        "calibration.html",
        title,
        figures,
        result=result,
        distances=distances,
        risk=result.risk,
        scatters=scatters,
        quantiles=quantiles,
        is_selection=len(pairs) > _MAX_PAIRS or len(singles) > _MAX_COLUMNS,
        max_points=MAX_POINTS,
    )


def _worst_first(result: Calibration, measure: str) -> list[list[int]]:
    """The places of each group of columns, by the distance that is left in the samples shown."""
    found, left = [group for group in groups(result.columns) if group.measure == measure], {}
    if (distances := result.distances) is not None and distances.height:
        rows = distances.filter(check=distances["check"][0], scenario=1, measure=measure)
        left = dict(rows.select("columns", "after" if "after" in distances else "before").rows())
    return [group.places for group in sorted(found, key=lambda group: -left.get(group.label, 0))]
