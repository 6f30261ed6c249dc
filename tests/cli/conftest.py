import sys

import pytest

from cellfield.cli import main


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs the command line in this process, and gives its exit status and all that it printed."""

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["cellfield", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return command
