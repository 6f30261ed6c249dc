"""The errors that cellfield raises on purpose. Their text is written for the user."""

from collections.abc import Iterable
from difflib import get_close_matches


class CellfieldError(Exception):
    """A problem that the command line prints as a message, with no traceback."""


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


def check_choice(name: str, given: str, *choices: str) -> None:
    """Refuse an argument that is none of a few fixed words."""
    if given not in choices:
        listed = ", ".join(f'"{choice}"' for choice in choices)
        raise InputError(
            f'{name} must be one of {listed}, not "{given}". {nearest_choice(str(given), choices)}'
        )
