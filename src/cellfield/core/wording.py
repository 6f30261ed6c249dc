"""Users' text in sentences."""

import re
from collections.abc import Iterable, Sequence

# Control codes but for tab and line feed, marks that reorder the text around them, and undecodable bytes.
_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    r"""The text with its control codes spelt out, as in `\x1b`, so that none acts or vanishes."""
    return text if text.isprintable() else _UNSEEN.sub(lambda code: ascii(code[0])[1:-1], text)


def listed(names: Sequence[str], most: int = 3, width: int = 100) -> str:
    """The first few names, fewer if they would pass `width` characters, and how many more there are."""
    while most > 1 and len(", ".join(names[:most])) > width:
        most -= 1
    # A name may hold commas itself, as in "Label=A_1, CellID=45041".
    separator = "; " if any("," in name for name in names[:most]) else ", "
    return separator.join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def percent(share: float) -> str:
    """A share with the digits that matter: 35%, 4.3%, or under 0.1%."""
    return "under 0.1%" if 0 < share < 0.0005 else f"{share:.{int(0 < share < 0.0995)}%}"


def examples(texts: Iterable[str], count: int = 3) -> str:
    """The first few texts in quotes, for a message."""
    shown = [f'"{text[:60]}"' for text, _ in zip(texts, range(count + 1), strict=False)]
    return ", ".join(shown[:count]) + (", …" if len(shown) > count else "")


def counted(count: int, noun: str) -> str:
    """`1 row` or `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
