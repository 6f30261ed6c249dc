"""`cellfield simulate`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from cellfield.errors import InputError


def simulate(
    scenario: Annotated[Path | None, typer.Argument(metavar="SCENARIO", help="A scenario in TOML.")] = None,
    preset: Annotated[str | None, typer.Option(metavar="NAME", help="umts-macro or lte-macro.")] = None,
    snapshots: Annotated[int, typer.Option(metavar="N", help="How many snapshots to simulate.")] = 1000,
    seed: Annotated[int, typer.Option(metavar="S", help="The seed of the users and their traffic.")] = 0,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as traffic.scale=1.3. Repeat it."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .csv or .parquet file. Other outputs go beside it.")
    ] = None,
    mobiles: Annotated[bool, typer.Option("--mobiles", help="Also write a row for each user.")] = False,
) -> None:
    """Simulate a UMTS, LTE or NR network, and write its counters.

    Beside them go cell and neighbour tables for analyze, a page of maps, and the whole scenario as TOML.
    """
    if scenario is None and preset is None:
        raise InputError("Name a scenario file, or give --preset umts-macro or --preset lte-macro.")
    if out is None:
        raise InputError("--out is needed: name a .csv or .parquet file for the counters.")

    from cellfield.cli.terminal import print_line, progress_bars
    from cellfield.report.simulation_outputs import write_simulation
    from cellfield.report.simulation_page import headline_figures
    from cellfield.scenarios import open_scenario, parse_setting

    given = open_scenario(scenario, dict(map(parse_setting, changes or [])), preset)
    with progress_bars() as progress:
        progress("Simulating", 0)
        written = write_simulation(
            given.scenario,
            snapshots,
            out.expanduser(),
            seed,
            mobiles=mobiles,
            progress=lambda share: progress("Simulating", share),
            inputs=given.files,
            notes=given.notes,
        )
    paths = written.paths
    print_line(f"{snapshots:,} snapshots of {written.n_cells:,} cells, in {paths['counters']}", "Simulated")
    for heading, text in headline_figures(written.summary):
        print_line(text, f"{heading}:")
    for note in written.notes:
        print_line(note, "Note:")
    print_line(str(paths["report"]), "Report:")
    is_umts = given.scenario.technology == "umts"
    load, rule = ("offered_users", "ul_load > 0.6") if is_umts else ("offered_mbps", "load > 0.8")
    counters, cells, neighbours = (
        shlex.quote(str(paths[role])) for role in ("counters", "cells", "neighbours")
    )
    print_line(
        f'cellfield analyze {counters} --time time --cell cell --load {load} --bad "{rule}" '
        f"--cells {cells} --neighbours {neighbours} --out analysis",
        "To analyse:",
    )
