"""The files that a simulation leaves. Counters are written as they come, so a run may exceed memory."""

import codecs
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import tomli_w

from cellfield.compute import Progress
from cellfield.errors import InputError
from cellfield.files import check_writable, drafting
from cellfield.radio import Scenario, Simulator
from cellfield.radio.simulator import unsettled_note
from cellfield.radio.summary import Summary
from cellfield.report.simulation_page import simulation_page
from cellfield.report.spreadsheet import csv_bytes

_BESIDE = ("scenario.toml", "cells.csv", "neighbours.csv", "summary.csv", "report.html")
_REPEAT = "# Repeat with: cellfield simulate THIS_FILE --snapshots {snapshots} --seed {seed} --out FILE\n"
_STREAMED = {"counters", "network", "mobiles"}


@dataclass(frozen=True)
class SimulationFiles:
    """`paths` has "counters", "network", "cells", "neighbours", "summary", "scenario" and "report"."""

    paths: dict[str, Path]
    n_cells: int
    summary: Summary
    notes: tuple[str, ...]


class _TableStream:
    """A CSV or Parquet file that grows by blocks of rows."""

    def __init__(self, path: Path, is_ascii: bool) -> None:
        self._path, self._parts = path, list[Path]()
        self._mark = b"" if is_ascii else codecs.BOM_UTF8

    def append(self, rows: pl.DataFrame) -> None:
        if self._path.suffix.lower() == ".parquet":
            self._parts.append(self._path.with_name(f"{self._path.name}.{len(self._parts)}"))
            rows.write_parquet(self._parts[-1], compression="lz4")
            return
        content = csv_bytes(rows).removeprefix(codecs.BOM_UTF8)
        with self._path.open("ab") as file:
            file.write(content.partition(b"\n")[2] if file.tell() else self._mark + content)

    def finish(self) -> None:
        if self._parts:
            pl.scan_parquet(self._parts, glob=False).sink_parquet(self._path)


def write_simulation(
    scenario: Scenario,
    snapshots: int,
    out: str | Path,
    seed: int = 0,
    *,
    mobiles: bool = False,
    progress: Progress | None = None,
    inputs: Iterable[Path] = (),
    notes: Iterable[str] = (),
) -> SimulationFiles:
    """Simulate into `out`, a .csv or .parquet file, and write the other tables and a page beside it.

    An earlier run of that name is replaced, but only once this one is complete. `inputs` are files that
    must not be overwritten, and `notes` go on the page.
    """
    paths = _paths(Path(out), mobiles, inputs)
    simulator, folder = Simulator(scenario), paths["counters"].parent
    blocks = simulator.blocks(snapshots, seed, mobiles=mobiles, progress=progress)
    summary, cells = Summary(scenario, snapshots), simulator.cell_table()
    is_ascii = all(
        name.isascii() for name in (*cells["cell"], *(service.name for service in scenario.services))
    )
    time = pl.col("time").dt.strftime("%F %T%.f") if Path(out).suffix.lower() == ".csv" else pl.col("time")
    with drafting(folder, [path.name for path in paths.values()]) as scratch:
        drafts = {role: scratch / path.name for role, path in paths.items()}
        streams = {role: _TableStream(drafts[role], is_ascii) for role in drafts.keys() & _STREAMED}
        for block in blocks:
            summary.add(block)
            streams["counters"].append(block.table().with_columns(time))
            streams["network"].append(block.network().with_columns(time))
            if block.mobiles is not None:
                streams["mobiles"].append(_exact_positions(block.mobiles, paths["mobiles"]))
        for stream in streams.values():
            stream.finish()
        notes = [*notes, *simulator.world.notes]
        if summary.n_unsettled:
            notes.insert(0, unsettled_note(summary.n_unsettled, snapshots, scenario))
        repeat = _REPEAT.format(snapshots=snapshots, seed=seed)
        for role, content in {
            "scenario": (repeat + tomli_w.dumps(scenario.model_dump(exclude_none=True))).encode(),
            "cells": csv_bytes(_exact_positions(cells, paths["cells"])),
            "neighbours": csv_bytes(simulator.neighbour_table()),
            "summary": csv_bytes(summary.cells()),
            "report": simulation_page(simulator, summary, snapshots, seed, notes).encode(),
        }.items():
            drafts[role].write_bytes(content)
    return SimulationFiles(paths, cells.height, summary, tuple(notes))


def _exact_positions(table: pl.DataFrame, path: Path) -> pl.DataFrame:
    """CSV keeps six digits of a float, which would move a northing by metres."""
    fixed = pl.col("x_m", "y_m").cast(pl.Decimal(scale=2))
    return table.with_columns(fixed) if path.suffix.lower() == ".csv" else table


def _paths(out: Path, mobiles: bool, inputs: Iterable[Path]) -> dict[str, Path]:
    if out.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f'--out must name a .csv or .parquet file, and not "{out}".')
    endings = [*_BESIDE, f"network{out.suffix}", *([f"mobiles{out.suffix}"] if mobiles else [])]
    beside = {ending.partition(".")[0]: out.with_name(f"{out.stem}.{ending}") for ending in endings}
    check_writable(out.parent, [path.name for path in (out, *beside.values())], inputs)
    present = [path for path in beside.values() if path.exists()]
    if present and beside["scenario"] not in present:
        raise InputError(
            f'"{present[0]}" would be overwritten, and there is no earlier simulation that it could belong '
            "to. Move the file, or choose another name for --out."
        )
    return beside | {"counters": out}
