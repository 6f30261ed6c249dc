"""Finding columns by the names that people type."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from cellfield.core.errors import InputError, nearest_choice, option

# What `distinct` calls a column that has no header.
UNNAMED = r"column_\d+"
_HEADERS_CACHED = 4096


def tidy(header: str) -> str:
    """A header with each run of spaces of any kind made one plain space."""
    return " ".join(header.split())


def fold(name: str) -> str:
    """A name without its case, spaces, underscores and full-width forms, or the # of a comment."""
    return re.sub(r"^#(?=.)|[\s_\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


@lru_cache(maxsize=_HEADERS_CACHED)
def bare(name: str) -> str:
    """Only the letters and digits of a name, without a closing unit in brackets."""
    return re.sub(r"\W+", "", re.sub(r"(?<=.)[(\[].*[)\]]$", "", fold(name)))


@lru_cache(maxsize=_HEADERS_CACHED)
def words(name: str) -> str:
    """A name as lower-case words with a space between them: `pmPrbUsed.DL` is `pm prb used dl`."""
    return re.sub(r"[\W_]+", " ", re.sub(r"([a-z]{2})([A-Z])", r"\1 \2", name)).lower().strip()


def distinct(headers: Iterable[str]) -> list[str]:
    """Tidy headers, where a blank is `column_5` and the second `name` is `name_2`."""
    names: dict[str, None] = {}
    for number, header in enumerate(headers, 1):
        name = stem = tidy(header) or f"column_{number}"
        copies = 1
        while name in names:
            copies += 1
            name = f"{stem}_{copies}"
        names[name] = None
    return list(names)


def find(name: str, headers: Sequence[str]) -> str | None:
    """The header that `name` means, bare or in double quotes."""
    for spelling in (name, name.strip().removeprefix('"').removesuffix('"')):
        if tidy(spelling) in headers:
            return tidy(spelling)
        alike = [header for header in headers if fold(header) == fold(spelling)]
        if len(alike) > 1:
            raise InputError(f'"{name}" could be the column "{alike[0]}" or "{alike[1]}". Spell it exactly.')
        if alike:
            return alike[0]
    return None


def parts_of(name: str, headers: Sequence[str]) -> list[str]:
    """The name of one column, or else the several that it joins with commas."""
    return [name] if find(name, headers) else name.split(",")


def has_columns(name: str, headers: Sequence[str]) -> bool:
    """Whether all the `parts_of` a name are there."""
    return all(find(part, headers) for part in parts_of(name, headers))


def require(name: str, headers: Sequence[str], option_name: str, place: str) -> str:
    """Like `find`, but a missing column is an error that names the option and the table, `place`."""
    header = find(name, headers)
    if header is None:
        name = re.sub(r'^"([^"]+)"$', r"\1", name)
        raise InputError(
            f'{option(option_name)}: {place} has no column "{name}". {nearest_choice(name, headers)}'
        )
    return header


def require_parts(name: str, headers: Sequence[str], option_name: str, place: str) -> list[str]:
    """The headers for the `parts_of` a name."""
    return [require(part, headers, option_name, place) for part in parts_of(name, headers)]


def quoted(header: str) -> str:
    """A header as it is written in a rule."""
    return '"' + header.replace('"', '""') + '"'


def in_rule(header: str) -> str:
    """Like `quoted`, but a plain word needs no quotes."""
    return header if re.fullmatch(r"[A-Za-z_]\w*", header) else quoted(header)
