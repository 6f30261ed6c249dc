"""The command line: parse, call the library, print. Commands import the library only when they run."""

import io
import os
import sys
import traceback
from collections import Counter
from contextlib import suppress
from typing import Annotated, Any

import typer
from typer.core import TyperGroup, TyperOption

from cellfield.cli.analyze import analyze
from cellfield.cli.calibrate import calibrate
from cellfield.cli.demo import demo
from cellfield.cli.inspect import inspect
from cellfield.cli.memory_tuning import tune_memory
from cellfield.cli.monitor import monitor
from cellfield.cli.plan import plan
from cellfield.cli.reproduce import reproduce
from cellfield.cli.simulate import simulate
from cellfield.cli.stress import stress
from cellfield.core.errors import CellfieldError, InputError, spelt


class _Commands(TyperGroup):
    """Refuses an option that is given twice, in any command. The parser would silently keep the last."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        command: Any = self
        rest = list(args)
        while isinstance(command, TyperGroup) and rest:
            command = command.get_command(ctx, rest.pop(0))
        if command is not None:
            parser = command.make_parser(typer.Context(command, resilient_parsing=True))
            for option, count in Counter(parser.parse_args(rest)[2]).items():
                if count > 1 and isinstance(option, TyperOption) and not option.multiple:
                    advice = " Join the conditions with AND or OR." if option.metavar == "RULE" else ""
                    name = "/".join([option.opts[0], *option.secondary_opts])
                    raise InputError(f"{name} was given {count} times, but it takes one value.{advice}")
        return super().resolve_command(ctx, args)


app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(no_args_is_help=True)(inspect)
app.command(no_args_is_help=True)(analyze)
app.command()(demo)
app.command(no_args_is_help=True)(simulate)
app.command(no_args_is_help=True)(monitor)
app.command(no_args_is_help=True)(stress)
app.command(no_args_is_help=True)(plan)
app.add_typer(calibrate, name="calibrate")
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
    """Run the command in `sys.argv`. Any error exits with status 2, even if its message cannot be printed."""
    tune_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A Windows code page cannot write every cell's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # Typer would expand * and % in every argument on Windows, rules included.
        app(prog_name="cellfield", windows_expand_args=False)
    except Exception as error:
        with suppress(BaseException):
            from cellfield.cli.terminal import print_line

            if isinstance(error, CellfieldError):
                print_line(spelt(error.template), "Error:", stderr=True)
            else:
                traceback.print_exc()
        sys.exit(2)
    finally:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            try:
                stream.flush()
            except OSError:  # Python would try again as it ends, and then exit with 120.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
