"""The TOML files that users type: geometries and solver settings."""

import contextlib
import hashlib
import logging
import re
import tomllib
import unicodedata
from typing import Any

from ctkit.errors import CtkitError
from ctkit.files.history import OutsideInput
from ctkit.files.streams import Location, display_name, open_input
from ctkit.files.text import decoded
from ctkit.limits import MOST_TOML_BYTES

log = logging.getLogger(__name__)

_PLAIN_MARKS = str.maketrans("“”‘’−", "\"\"''-")


def read_toml(location: Location) -> tuple[dict[str, Any], OutsideInput]:
    """The file's table, and its record for the history."""
    name = display_name(location)
    with open_input(location) as stream:
        content = stream.read(MOST_TOML_BYTES + 1)
    if len(content) > MOST_TOML_BYTES:
        raise CtkitError(f"{name} is over the limit of {MOST_TOML_BYTES >> 20} MiB. Is it TOML?")
    if (reading := decoded(content)) is None:
        raise CtkitError(f"{name} is not text, as TOML must be. Check the path.")
    if not (table := _parsed(re.sub(r"\r\n?", "\n", reading[0]), name)):
        log.warning(f"{name} sets nothing.")
    return table, OutsideInput(location, name, hashlib.sha256(content).hexdigest())


def _parsed(text: str, name: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        return tomllib.loads(text)
    # What is copied from a paper or a chat has fences, curly quotes and spaces that do not break.
    text = re.sub(r"(?m)^```.*", "", unicodedata.normalize("NFKC", text).translate(_PLAIN_MARKS))
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1 if place else -1].strip()[:60]
        raise CtkitError(
            f"{name} is not valid TOML: {error}, in {line!r}. Write one 'key = value' a line, with "
            'a decimal point in numbers, "quotes" around words, and # before remarks.'
        ) from None


def lower_keys(table: dict[str, Any]) -> dict[str, Any]:
    """Keys as ctkit spells them, whatever their letter case and hyphens."""
    result: dict[str, Any] = {}
    for key, value in table.items():
        if (name := re.sub(r"[-\s]+", "_", key.strip().lower())) in result:
            raise CtkitError(f"{name} is set twice. Remove one.")
        result[name] = value
    return result
