"""`cellfield monitor`."""

import atexit
import json
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cellfield.cli.declared import with_declared_options
from cellfield.core.errors import CellfieldError, InputError
from cellfield.workflows.monitor.monitor_options import MonitorOptions
from cellfield.workflows.shared_options import input_paths

if TYPE_CHECKING:
    from cellfield.workflows.monitor.watch_result import Watch

_QUIET, _ALARM, _ERROR = 0, 1, 2
_INCIDENTS_SHOWN = 10
_LEAST_ADDRESS_SPACE_GIB = 2


def _with_exit_status(command: Callable[..., None]) -> Callable[..., None]:
    """Any error exits with status 2. It goes in the metrics, and with `--json` it is printed as JSON too."""

    @wraps(command)
    def run(**typed: Any) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        handler = signal.signal(signal.SIGTERM, _stop) if is_main else None
        try:
            _check_address_space()
            command(**typed)
        except typer.Exit:
            raise
        # Python and its libraries exit with 1 after a crash or a closed pipe, which would pass for an alarm.
        except BaseException as error:
            with suppress(BaseException):
                from cellfield.workflows.monitor.metrics import record_error

                record_error(typed["out"], [typed["model"], *map(Path, typed["kpis"])])
            with suppress(OSError):
                if typed["as_json"]:
                    text = error.template if isinstance(error, CellfieldError) else str(error) or repr(error)
                    typer.echo(json.dumps({"status": "error", "error": text}))
            if isinstance(error, CellfieldError):
                raise
            with suppress(BaseException):
                traceback.print_exc()
            raise typer.Exit(_ERROR) from None
        finally:
            if is_main:
                signal.signal(signal.SIGTERM, handler)
                # Python takes a while to end, and a signal then would hide the exit status.
                atexit.register(signal.signal, signal.SIGTERM, signal.SIG_IGN)

    return run


def _check_address_space() -> None:
    """Under a tight limit the numerical libraries abort, hang, or exit with 1, and nothing can catch that."""
    if sys.platform != "win32":
        import resource

        if 0 < resource.getrlimit(resource.RLIMIT_AS)[0] < _LEAST_ADDRESS_SPACE_GIB << 30:
            raise InputError(
                f"The limit on virtual memory (ulimit -v) must be {_LEAST_ADDRESS_SPACE_GIB} GiB or more."
            )


def _stop(*_: object) -> None:
    raise InputError("The run was told to stop.")


@_with_exit_status
@with_declared_options
def monitor(
    options: MonitorOptions,
    out: Annotated[
        Path,
        typer.Option(metavar="DIR", help="Folder for the state and the outputs. Use the same in each run."),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print summary.json instead of words.")] = False,
) -> None:
    """Score new exports against a saved model, going on from the last run.

    Exit status: 0 if there is no new alarm, 1 if there is one, 2 after an error.
    """
    from cellfield.report.outputs import holding, write_run
    from cellfield.workflows.model_file import load_model
    from cellfield.workflows.monitor.run_monitor import watch

    arguments: dict[str, Any] = options.arguments() | {"model": load_model(options.model), "folder": out}
    inputs = input_paths([options.model, *options.kpis])
    with holding(out, inputs):
        result = watch(**arguments)
        write_run(result, out, inputs, partial(_report, result, as_json))
    raise typer.Exit(_ALARM if result.alarm else _QUIET)


def _report(result: "Watch", as_json: bool, page: Path) -> None:
    try:
        typer.echo(json.dumps(result.summary, indent=2)) if as_json else _print_verdict(result, page)
        if sys.stdout:
            sys.stdout.flush()
    except (OSError, SystemExit):
        raise InputError(
            "Cannot print the verdict: the log is full or closed. The next run gives it."
        ) from None


def _print_verdict(result: "Watch", page: Path) -> None:
    import polars as pl

    from cellfield.cli.terminal import print_line
    from cellfield.core.wording import counted
    from cellfield.workflows.alarm_log import HARMS

    status, drift = result.findings
    shown = pl.concat([result.alarming_incidents, result.open_incidents, result.incidents])
    shown = shown.unique("incident", keep="first", maintain_order=True)
    # The verdict does not count the harmless ones, so lines for them would seem to contradict it.
    shown, n_harmless = shown.filter(HARMS), len(shown.remove(HARMS))
    # The detail of such a verdict is an incident, which gets a line of its own.
    is_brief = status.tone == "attention"
    for note in result.notes * is_brief:
        print_line(note, "Note:")
    if result.rows and not result.scored and not result.ignored:
        print_line("These times were scored before, and nothing in them has changed.", "Note:")
    print_line(f"{status.answer}. {'' if is_brief else status.detail}".strip(), status.question)
    for incident in shown.head(_INCIDENTS_SHOWN).iter_rows(named=True):
        when = result.log.clock.span(incident["start"], incident["end"])
        label = "Incident {incident}, {status}, {severity}, {kind}:".format_map(incident)
        print_line(f"{when}. {incident['explanation']}", label)
    if len(shown) > _INCIDENTS_SHOWN:
        print_line(f"The report has {len(shown) - _INCIDENTS_SHOWN:,} more.")
    if n_harmless:
        print_line(f"The report also has {counted(n_harmless, 'harmless incident')}, of severity info.")
    print_line(f"{drift.answer}. {drift.detail}", drift.question)
    print_line(str(page), "Report:")
