"""Tables as CSV that is safe to open in a spreadsheet."""

import polars as pl

# Text that a spreadsheet would run as a formula. A plain negative number is left alone.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NEGATIVE_NUMBER = r"^-[0-9]+(\.[0-9]+)?$"


def csv_bytes(table: pl.DataFrame) -> bytes:
    """Text is quoted, and gets a leading apostrophe if it would be taken for a formula."""
    texts = [pl.col(name) for name, kind in table.schema.items() if kind == pl.String]
    safe = table.with_columns(
        pl.when(text.str.contains(_FORMULA) & ~text.str.contains(_NEGATIVE_NUMBER))
        .then(text.str.replace("^", "'"))
        .otherwise(text)
        for text in texts
    )
    content = safe.with_columns(pl.col(pl.Float64).round_sig_figs(6)).write_csv(quote_style="non_numeric")
    # Without the byte order mark, Excel reads other scripts in the machine's own code page.
    return content.encode("utf-8" if content.isascii() else "utf-8-sig")
