"""Marks by which `rank` knows one patient in scores from separate runs.

A mark is a hash of the pseudonym under the user's own key, so it tells nobody else anything. It
bears on no number, and scores that were made under different keys still share a board.
"""

import functools
import hmac
import logging
import os
from pathlib import Path

from ctkit.files.atomic import turn_in
from ctkit.files.pseudonyms import is_pseudonym

log = logging.getLogger(__name__)

_KEY_BYTES = 32


def patient_mark(group: str) -> str:
    """Empty for a group that goes by its own name in scores."""
    if not is_pseudonym(group):
        return ""
    key = _key(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
    return hmac.new(key, group.encode(), "sha256").hexdigest()[:16] if key else ""


@functools.cache
def _key(state_folder: str) -> bytes | None:
    try:
        path = Path(state_folder, "ctkit", "key").expanduser()
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with turn_in(path.parent):
            if not path.is_file() or path.stat().st_size != _KEY_BYTES:
                path.write_bytes(os.urandom(_KEY_BYTES))
            return path.read_bytes()
    except (OSError, RuntimeError) as error:  # a job may have no home, or may not write there
        log.info(f"patients get no marks, since there is no place for their key: {error}")
        return None
