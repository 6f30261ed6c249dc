"""The files that an analysis leaves."""

import json
from collections.abc import Iterable
from pathlib import Path

from cellfield.analysis import Analysis
from cellfield.errors import InputError
from cellfield.files import check_writable, write_files
from cellfield.report.analysis_page import analysis_page
from cellfield.report.spreadsheet import csv_bytes

# The model comes first: it marks the folder's other files as ours to replace.
_NAMES = ("model.cellfield", "settings.toml", "summary.json", "cells.csv", "alarms.csv", "report.html")


def check_outputs(out: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse a folder that `write_outputs` would refuse, before the work is done."""
    check_writable(out, _NAMES, inputs)
    present = [name for name in _NAMES if (out / name).exists()]
    if present and _NAMES[0] not in present:
        raise InputError(
            f'"{out / present[0]}" would be overwritten, and the folder holds no earlier analysis that it '
            "could belong to. Move the file, or choose another output folder."
        )


def write_outputs(analysis: Analysis, out: str | Path) -> Path:
    """Write report.html, summary.json, cells.csv, alarms.csv, model.cellfield and settings.toml in `out`.

    An earlier analysis there is replaced, but only once all six are complete. Returns the report's path.
    """
    folder = Path(out)
    check_outputs(folder, analysis.settings.input_files)
    contents = (
        analysis.saved_model.to_bytes(),
        analysis.settings.to_toml(folder).encode(),
        (json.dumps(analysis.summary, indent=2, allow_nan=False) + "\n").encode(),
        csv_bytes(analysis.cells),
        csv_bytes(analysis.alarms),
        analysis_page(analysis).encode(),
    )
    write_files(folder, dict(zip(_NAMES, contents, strict=True)))
    return folder / _NAMES[-1]
