"""`cellfield reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

reproduce = typer.Typer(help="Run a paper's experiment again, and test its claims.", no_args_is_help=True)


@reproduce.command()
def ising(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for the page, the CSV and the summary.")],
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Seed of all loads and states.")] = 0,
) -> None:
    """Rajala and Ritala's fits of an Ising model, their way and ours."""
    from cellfield.cli.terminal import print_findings, print_line, progress_bars
    from cellfield.files import check_writable
    from cellfield.report.ising_page import FILE_NAMES, ising_findings, write_ising_reproduction
    from cellfield.reproduce import reproduce_ising

    check_writable(out, FILE_NAMES)
    with progress_bars() as progress:
        progress("Drawing and fitting", 0)
        reproduction = reproduce_ising(seed, lambda share: progress("Drawing and fitting", share))
        page = write_ising_reproduction(reproduction, out)
    print_findings(ising_findings(reproduction))
    print_line(str(page), "Report:")


@reproduce.command()
def calibration(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for the page, the CSV and the summary.")],
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Seed of all simulations and fits.")] = 0,
) -> None:
    """Nour et al.'s calibration of a UMTS simulator, their way and ours."""
    from cellfield.cli.terminal import print_findings, print_line, progress_bars
    from cellfield.files import check_writable
    from cellfield.report.nour_page import FILE_NAMES, calibration_findings, write_calibration_reproduction
    from cellfield.reproduce.calibration import reproduce_calibration

    check_writable(out, FILE_NAMES)
    with progress_bars() as progress:
        progress("Simulating and fitting", 0)
        reproduction = reproduce_calibration(seed, lambda share: progress("Simulating and fitting", share))
        page = write_calibration_reproduction(reproduction, out)
    print_findings(calibration_findings(reproduction))
    print_line(str(page), "Report:")
