"""The one writer: from any result to its page, summary, tables and saved files."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from os import PathLike
from pathlib import Path

from filelock import FileLock, Timeout

from cellfield.core.errors import InputError, as_path
from cellfield.core.results import Result
from cellfield.core.safe_writes import check_writable, write_files
from cellfield.report.exports.spreadsheet import csv_bytes, json_bytes, xlsx_bytes
from cellfield.workflows.monitor.folder_names import MONITOR_FILES, STATE_NAME, UNREPORTED_NAME

# The module in `report.pages` whose `page` draws each job's result. It loads only when it is needed.
_PAGES = {
    "analysis": "analysis_page",
    "run of the monitor": "monitor_page",
    "stress test": "stress_page",
    "plan": "plan_page",
    "calibration": "calibration_page",
    "simulation": "simulation_page",
    "Ising reproduction": "ising_page",
    "calibration reproduction": "nour_page",
}
_LOCK_WAIT_S = 300


def write_outputs(result: Result, out: str | PathLike[str], inputs: Iterable[Path] = ()) -> Path:
    """Write a result's page, summary and tables in the folder `out`, and return the page's path.

    An analysis adds its model and settings, a run of the monitor its state, and a calibration its calibrator.
    Earlier files are replaced, but only once all are complete. `inputs` must not be overwritten.
    """
    if not isinstance(result, Result):
        raise InputError(
            f"A {type(result).__name__} has no outputs. Give the result of analyze, watch, stress, "
            "calibrate or the like; write_simulation writes a simulation."
        )
    return _write(result, as_path(out, "out"), inputs)


def write_run(result: Result, folder: Path, inputs: Iterable[Path], report: Callable[[Path], object]) -> None:
    """`write_outputs` for a run of the monitor, whose verdict counts as given only once `report` returns.

    Until then the state lies in a file of its own, so that the next run gives an alarm that this one did not.
    """

    def keep_unreported() -> None:
        write_files(folder, {UNREPORTED_NAME: result.saved_files(folder)[STATE_NAME]})

    def report_or_keep() -> None:
        try:
            report(folder / result.files.page)
        except BaseException:
            keep_unreported()
            raise

    if result.summary["status"] == "alarm":
        keep_unreported()
    _write(result, folder, inputs, report_or_keep)


def _write(
    result: Result, folder: Path, inputs: Iterable[Path], when_drafted: Callable[[], object] = lambda: None
) -> Path:
    files = result.files
    files.check(folder, [*inputs, *result.input_files])
    contents = file_contents(result, folder)
    # A file that this run lacks is removed, since an earlier run's would pass for it.
    write_files(
        folder, {name: contents.get(name) for name in (*files.after_errors, *files.names)}, (), when_drafted
    )
    return folder / files.page


def write_calibration(result: Result, out: str | PathLike[str], inputs: Iterable[Path] = ()) -> Path:
    """`write_outputs` for the result of `calibrate`, `tune`, `compare` or `apply_calibrator`."""
    return write_outputs(result, out, inputs)


def write_ising_reproduction(reproduction: Result, out: str | PathLike[str]) -> Path:
    """`write_outputs` for the result of `reproduce_ising`."""
    return write_outputs(reproduction, out)


def write_calibration_reproduction(reproduction: Result, out: str | PathLike[str]) -> Path:
    """`write_outputs` for the result of `reproduce_calibration`."""
    return write_outputs(reproduction, out)


def file_contents(result: Result, folder: Path) -> dict[str, bytes]:
    """The bytes of each file that `result` leaves in `folder`, by name."""
    files, tables, mapped = result.files, result.tables, result.mapped_cells
    # Compressing and encoding need little Python, so they go on while the page is drawn. They get clones,
    # since Polars can deadlock when two threads use one frame.
    with ThreadPoolExecutor(2) as pool:
        saved, downloads = pool.submit(result.saved_files, folder), _Pending()
        if files.workbook and (sheets := result.sheets):
            downloads.futures[files.workbook] = pool.submit(
                xlsx_bytes, {name: each.clone() for name, each in sheets.items()}
            )
        if files.map and mapped and (origin_deg := mapped.network.origin_deg) is not None:
            from cellfield.report.exports.geojson import geojson_bytes  # Only a map needs its libraries.

            downloads.futures[files.map] = pool.submit(
                geojson_bytes, mapped.cells.clone(), mapped.places, origin_deg
            )
        contents = {name: csv_bytes(tables[table]) for table, name in files.tables.items() if table in tables}
        if files.summary:
            contents[files.summary] = json_bytes(result.summary)
        page = import_module(f"cellfield.report.pages.{_PAGES.get(files.job, 'findings_page')}").page
        contents[files.page] = page(result, downloads).encode()
    return saved.result() | contents | dict(downloads)


class _Pending(Mapping[str, bytes]):
    """Files that are still being made. Asking for one waits for it."""

    def __init__(self) -> None:
        self.futures: dict[str, Future[bytes]] = {}

    def __getitem__(self, name: str) -> bytes:
        return self.futures[name].result()

    def __iter__(self) -> Iterator[str]:
        return iter(self.futures)

    def __len__(self) -> int:
        return len(self.futures)


@contextmanager
def holding(folder: str | PathLike[str], inputs: Iterable[Path] = ()) -> Iterator[None]:
    """Keep other runs of the monitor waiting, so that none overwrites what another has just scored."""
    out = as_path(folder, "folder")
    # A table that is open in a spreadsheet must not stop the scoring, so it is left to the writing to refuse.
    check_writable(out, [STATE_NAME], inputs)
    MONITOR_FILES.check_owner(out)
    try:
        with FileLock(out / ".lock", timeout=_LOCK_WAIT_S):
            yield
    except Timeout:
        raise InputError(f'Another run of the monitor has been using "{out}" for {_LOCK_WAIT_S} s.') from None
