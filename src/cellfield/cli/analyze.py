"""`cellfield analyze`."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from cellfield.cli.declared import with_declared_options
from cellfield.core.errors import CellfieldWarning, InputError, option
from cellfield.core.wording import counted
from cellfield.workflows.analyze.settings import AnalyzeOptions, Settings

_NOTES_SHOWN = 5


@with_declared_options
def analyze(
    options: AnalyzeOptions,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Folder for the report and the other outputs.")
    ] = None,
) -> None:
    """Fit a model to counter exports, and write a report.

    The report says how strongly cells affect each other, when the network was unusual, and how much more
    load it can take.
    """
    if out is None:
        # Only an unchanged run may replace its own outputs unasked.
        if options.settings is None or options.given - {"settings", "scheduler"}:
            raise InputError(f"{option('out')} is needed: name a folder for the report.")
        out = options.settings.parent
    analyze_and_print(options.merged(), out, options.scheduler)


def analyze_and_print(settings: Settings, out: Path, scheduler: str | None = None) -> None:
    """Analyse, write the outputs and print the verdict."""
    from cellfield.cli.memory_tuning import release_freed_memory
    from cellfield.cli.terminal import print_findings, print_line, progress_bars
    from cellfield.report.outputs import write_outputs
    from cellfield.workflows.analyze.analysis import Analysis
    from cellfield.workflows.analyze.pipeline import run_analysis

    Analysis.files.check(out, settings.input_files)
    with progress_bars() as progress, warnings.catch_warnings():
        warnings.simplefilter("ignore", CellfieldWarning)  # The verdict says the same.
        analysis = run_analysis(settings, progress, scheduler)
        release_freed_memory()
        progress("Writing the report", 0)
        report = write_outputs(analysis, out)
    summary = analysis.summary
    print_line(
        f"{summary['cells']:,} cells, {counted(summary['snapshots'], analysis.clock.unit)} and "
        f"{summary['edges']:,} pairs of neighbours. Bad in {summary['bad']:,} of {summary['observed']:,} "
        "known rows.",
        "Read",
    )
    for note in analysis.input_notes[:_NOTES_SHOWN]:
        print_line(note, "Note:")
    if analysis.input_notes[_NOTES_SHOWN:]:
        print_line("The report has more notes on the input.", "Note:")
    print_findings(analysis.findings)
    print_line(str(report), "Report:")
