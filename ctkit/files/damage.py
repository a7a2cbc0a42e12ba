"""The one message for a file that a parser cannot read."""

import contextlib
import warnings
from collections.abc import Iterator

from ctkit.errors import CtkitError


def damaged(name: str, cause: str) -> CtkitError:
    cause = cause.partition("\n")[0][:200].rstrip(".:")
    return CtkitError(
        f"{name} is cut short, damaged or in an unknown encoding: {cause}. "
        "Fetch or save it again, or move it away."
    )


@contextlib.contextmanager
def parsing(name: str) -> Iterator[None]:
    try:
        # Parsers warn of every breach of a standard, and real files are full of harmless ones.
        with warnings.catch_warnings(action="ignore"):
            yield
    except CtkitError:
        raise
    except MemoryError:
        raise damaged(name, "it asks for more memory than it may have") from None
    except Exception as error:  # parsers and decoders raise many kinds
        cause = f"it has no field {error}" if isinstance(error, KeyError) else str(error)
        raise damaged(name, cause or type(error).__name__) from error
