"""The sizes beyond which ctkit refuses its own files, geometries and flags: docs/limits.md."""

from ctkit.errors import CtkitError

MOST_CASES = 1_000_000
MOST_PIXELS_A_SIDE = 16_384
MOST_PHANTOM_PIXELS_A_SIDE = 8192
MOST_VIEWS_OR_BINS = 1_000_000
MOST_VALUES = MOST_PIXELS_A_SIDE**2
"""In one image or sinogram, and in any array that is read whole."""
MOST_ROWS = 20_000_000
MOST_BYTES_AT_ONCE = 2 << 30
MOST_TOML_BYTES = 64 << 20


def within(what: str, amount: int, most: int) -> int:
    if amount > most:
        raise CtkitError(f"{what} is {amount:,}, and the limit is {most:,}. Use less.")
    return amount
