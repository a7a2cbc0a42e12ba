"""The sizes beyond which an outside file is refused, before anything is allocated."""

from ctkit.errors import CtkitError
from ctkit.limits import MOST_CASES

MOST_VALUES_IN_A_CASE = 8192 * 8192
MOST_LABEL_BYTES = 64 << 20
_MOST_EXPANSION = 1100  # deflate cannot exceed 1032
_HARMLESS_BYTES = 1 << 30


def check_stack_size(name: str, cases: int, rows: int, columns: int) -> None:
    if cases > MOST_CASES or rows * columns > MOST_VALUES_IN_A_CASE:
        raise CtkitError(
            f"{name} holds {cases:,} cases of {rows} x {columns}, and the limits are "
            f"{MOST_CASES:,} cases and 8192 x 8192 values in each. Save smaller parts."
        )


def check_expansion(name: str, unpacked_bytes: int, file_bytes: int) -> None:
    if unpacked_bytes > max(_HARMLESS_BYTES, _MOST_EXPANSION * file_bytes):
        raise CtkitError(
            f"{name} has {file_bytes:,} bytes but claims to hold {unpacked_bytes:,}, so it is cut "
            "short or damaged. Save it again, with less compression."
        )
