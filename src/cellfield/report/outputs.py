"""The files that an analysis, a run of the monitor or a stress test leaves."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock, Timeout

from cellfield.analysis import STATE_NAME, AlarmLog, Analysis, Stress, Watch, stress_summary
from cellfield.errors import InputError
from cellfield.files import check_writable, write_files
from cellfield.report.analysis_page import analysis_page
from cellfield.report.monitor_page import monitor_page
from cellfield.report.spreadsheet import csv_bytes
from cellfield.report.stress_page import stress_page
from cellfield.whatif import Refusal

# The first name of each set marks the folder's other files as ours to replace.
_SHARED = ("summary.json", "alarms.csv", "incidents.csv", "report.html")
_ANALYSIS = ("model.cellfield", "settings.toml", "cells.csv", *_SHARED)
_WATCH = (STATE_NAME, *_SHARED)
_STRESS = ("growth.csv", "relief.csv", "cells.csv", "summary.json", "report.html")
_LOCK_WAIT_S = 300


def check_outputs(out: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse a folder that `write_outputs` would refuse for an analysis, before the work is done."""
    if (out / STATE_NAME).exists():
        raise InputError(f'"{out}" holds the outputs of `cellfield monitor`. Choose another output folder.')
    _check(out, _ANALYSIS, "analysis", inputs)


def check_stress_outputs(out: Path, inputs: Iterable[Path] = ()) -> None:
    """Likewise for a stress test."""
    _check(out, _STRESS, "stress test", inputs)


@contextmanager
def holding(folder: str | Path, inputs: Iterable[Path] = ()) -> Iterator[None]:
    """Keep other runs of the monitor waiting, so that none overwrites what another has just scored."""
    out = Path(folder)
    _check(out, _WATCH, "run of the monitor", inputs)
    try:
        with FileLock(out / ".lock", timeout=_LOCK_WAIT_S):
            yield
    except Timeout:
        raise InputError(f'Another run of the monitor has been using "{out}" for {_LOCK_WAIT_S} s.') from None


def write_outputs(result: Analysis | Watch | Stress | Refusal, out: str | Path) -> Path:
    """Write report.html, summary.json, alarms.csv and incidents.csv in `out`, and return the report's path.

    An analysis adds model.cellfield, settings.toml and cells.csv, and a watch adds state.cellfield. Earlier
    ones are replaced, but only once all are complete. A stress test has growth.csv, relief.csv and cells.csv
    in place of the alarms and incidents; after a refusal they are empty.
    """
    folder = Path(out)
    if isinstance(result, Watch):
        _check(folder, _WATCH, "run of the monitor", result.input_files)
        shared = _shared(result.summary, result.log, monitor_page(result))
        contents = dict(zip(_WATCH, (result.state.to_bytes(), *shared), strict=True))
    elif isinstance(result, Stress | Refusal):
        check_stress_outputs(folder)
        tables = [b""] * 3
        if isinstance(result, Stress):
            tables = list(map(csv_bytes, (result.growth_table, result.relief.cells, result.cells)))
        texts = _json(stress_summary(result)), stress_page(result).encode()
        contents = dict(zip(_STRESS, (*tables, *texts), strict=True))
    else:
        check_outputs(folder, result.settings.input_files)
        own = result.saved_model.to_bytes(), result.settings.to_toml(folder).encode(), csv_bytes(result.cells)
        shared = _shared(result.summary, result.log, analysis_page(result))
        contents = dict(zip(_ANALYSIS, (*own, *shared), strict=True))
    write_files(folder, contents)
    return folder / _SHARED[-1]


def _check(out: Path, names: Sequence[str], job: str, inputs: Iterable[Path]) -> None:
    check_writable(out, names, inputs)
    present = [name for name in names if (out / name).exists()]
    if present and names[0] not in present:
        raise InputError(
            f'"{out / present[0]}" would be overwritten, and the folder holds no earlier {job} that it '
            "could belong to. Move the file, or choose another output folder."
        )


def _json(summary: dict[str, Any]) -> bytes:
    return (json.dumps(summary, indent=2, allow_nan=False) + "\n").encode()


def _shared(summary: dict[str, Any], log: AlarmLog, page: str) -> list[bytes]:
    tables = (table.with_columns(pl.col("cells").list.join(" | ")) for table in (log.alarms, log.incidents))
    return [
        _json(summary),
        *map(csv_bytes, tables),
        page.encode(),
    ]
