"""`cellfield demo`."""

from pathlib import Path
from typing import Annotated

import typer

from cellfield.cli.analyze import run_analysis


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for the inputs and the outputs.")] = Path(
        "demo-output"
    ),
) -> None:
    """Make up a network's exports, and analyse them."""
    from cellfield.analysis import write_demo_inputs
    from cellfield.cli.terminal import print_line, progress_bars
    from cellfield.report import check_outputs

    check_outputs(out)
    with progress_bars() as progress:
        progress("Making up a network", 0)
        settings = write_demo_inputs(out / "input")
    print_line(f"made up by cellfield, in {out / 'input'}", "Synthetic data,")
    run_analysis(settings, out)
