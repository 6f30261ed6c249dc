"""The command line: parse, call the library, print. Commands import the library only when they run."""

import io
import sys
from typing import Annotated

import typer

from cellfield.cli.analyze import analyze
from cellfield.cli.demo import demo
from cellfield.cli.reproduce import reproduce
from cellfield.cli.simulate import simulate
from cellfield.errors import CellfieldError

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command(no_args_is_help=True)(analyze)
app.command()(demo)
app.command(no_args_is_help=True)(simulate)
app.add_typer(reproduce, name="reproduce")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"cellfield {version('cellfield')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Diagnose a mobile network as a whole from its per-cell counters."""


def main() -> None:
    """Run the command in `sys.argv`. A mistake prints a message and exits with status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A Windows code page cannot write every cell's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # Typer would expand * and % in every argument on Windows, rules included.
        app(prog_name="cellfield", windows_expand_args=False)
    except CellfieldError as error:
        from cellfield.cli.terminal import print_error

        print_error(str(error))
        sys.exit(2)
