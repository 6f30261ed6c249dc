"""The errors that cellfield raises on purpose. Their text is written for the user."""

import json
import re
import warnings
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

# From an option's name and a value for it, or None, to the way that a user would type them.
Spelling: TypeAlias = Callable[[str, Any], str]

# A database's address that was taken for a path is quoted by messages, perhaps with only one slash left.
_PASSWORD = re.compile(r"(\w\w:[/\\]+[^:/\s]*:|file \w\w+:)\S*(?=@)|((?i:password|pwd)=)[^&\s]*")
# Unicode reserves these two code points for a program's own use, so they cannot clash with ordinary text.
_OPTION = re.compile('\ufdd0(\\["\\w+", [ -~]*\\])\ufdd1')


def option(name: str, value: str | float | None = None) -> str:
    """Stands for an option in an error's message, perhaps with a value to suggest.

    `option("cell", "Site,Cell")` reads `cell='Site,Cell'` in Python, and `--cell Site,Cell` in a terminal.
    """
    return f"\ufdd0{json.dumps([name, value])}\ufdd1"


def as_keyword(name: str, value: Any) -> str:
    """An option as a Python call takes it."""
    return f"{name}={'' if value is None else repr(value)}"


def as_flag(name: str, value: Any) -> str:
    """An option as the command line takes it, unless the command declares another flag for it."""
    if name == "day_first" and value is False:
        return "--month-first"  # Notes, and commands without this option, have no declaration to look in.
    return f"--{name.replace('_', '-')}{as_argument(value)}"


def as_argument(value: Any) -> str:
    """A space and the value, quoted if a shell needs it, to follow a flag. Empty for None or a switch."""
    if value is None or isinstance(value, bool):
        return ""
    return f" {value}" if re.fullmatch(r"\w[\w,./:%=-]*", str(value)) else f' "{value}"'


def spelt(template: str, spelling: Spelling = as_flag) -> str:
    """A text with each `option` spelt out. Notes go into reports and files, so they always use flags."""
    return _OPTION.sub(lambda found: spelling(*json.loads(found[1])), template)


class CellfieldError(Exception):
    """A problem that the command line prints as a message, with no traceback.

    Attributes:
        template: the message before its options are `spelt`. Quote this in another error, and not `str`.
    """

    def __init__(self, template: str) -> None:
        template = _PASSWORD.sub(r"\1\2***", template)
        super().__init__(spelt(template, as_keyword))
        self.template = template

    @property
    def options(self) -> tuple[str, ...]:
        """The Python names of the options that the message names."""
        return tuple(dict.fromkeys(json.loads(found)[0] for found in _OPTION.findall(self.template)))


class InputError(CellfieldError, ValueError):
    """A file, option or argument is wrong or ambiguous."""


class ConvergenceError(CellfieldError, RuntimeError):
    """An iteration or a chain did not settle, so there is no result to give."""


class CellfieldWarning(UserWarning):
    """A result exists, but the data do not support all of it."""


def nearest_choice(given: str, choices: Iterable[str]) -> str:
    """A sentence that offers the valid choice most like `given`; empty if there are no choices."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(given.casefold(), by_folded, n=1, cutoff=0)
    return f'The nearest is "{by_folded[nearest[0]]}".' if nearest else ""


def check_choice(name: str, given: object, *choices: str) -> None:
    """Refuse an argument that is none of a few fixed words."""
    if not isinstance(given, str) or given not in choices:
        listed = ", ".join(f'"{choice}"' for choice in choices)
        nearest = nearest_choice(str(given), choices)
        raise InputError(f'{name} must be one of {listed}, not "{given}". {nearest}')


def as_path(given: Any, name: str = "path") -> Path:
    """The path that the argument `name` gives. Windows leaves `~` to the program."""
    if not isinstance(given, str | PathLike):
        raise InputError(f"{option(name)} must be a file's path, not {given!r:.80}.")
    return Path(given).expanduser()


def warn_user(message: str) -> None:
    """Issue a `CellfieldWarning`, as from the line that called this function's caller."""
    warnings.warn(message, CellfieldWarning, stacklevel=3)
