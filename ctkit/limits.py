"""The sizes beyond which ctkit refuses a file or a flag, before anything is allocated.

They are all here, and docs/limits.md lists them for users.
"""

from ctkit.errors import CtkitError

# Cases and geometries
MOST_CASES = 1_000_000
MOST_PIXELS_A_SIDE = 16_384
MOST_PHANTOM_PIXELS_A_SIDE = 8192
MOST_OVERSAMPLING = 8
MOST_VIEWS_OR_BINS = 1_000_000
MOST_VALUES = MOST_PIXELS_A_SIDE**2
"""In one image or sinogram, and in any array that is read whole."""

# Any file
MOST_BYTES_AT_ONCE = 2 << 30
"""An array, a chunk or a spreadsheet; and all the memory of a decoder in its child process."""
MOST_HDF5_OBJECTS = 1_000_000
MOST_TOML_BYTES = 64 << 20
MOST_DECODING_SECONDS = 60

# Files from elsewhere
MOST_VALUES_IN_A_CASE = 8192 * 8192
MOST_LABEL_BYTES = 64 << 20
MOST_EXPANSION = 1100  # deflate cannot exceed 1032

# Tables and boards
MOST_ROWS = 20_000_000
MOST_SOLVERS = 2000
MOST_SUBSETS = 200

# Helical scans
MOST_SLAB_BYTES = 1_500_000_000
MOST_SIMULATED_FILES = 500_000


def within(what: str, amount: int, most: int) -> int:
    if amount > most:
        raise CtkitError(f"{what} is {amount:,}, and the limit is {most:,}. Use less.")
    return amount
