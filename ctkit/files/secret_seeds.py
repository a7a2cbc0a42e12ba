"""A seed too long to guess is a contest's secret, since the truth can be made again from it.

It stays in the history of the phantoms and of their scans. No id holds it, and no other file.
"""

import functools
import hashlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

LEAST_SECRET = 2**32
HIDDEN = "SECRET"

_MAKING_DATA = (
    *("phantom", "study design", "insert-lesions"),
    *("project", "degrade", "simulate-noise", "calibrate", "merge"),
)
_SEED_IN_AN_ID = re.compile(r"(?<=\d-)s(\d{10,100})(?=-\d{5})")
_LONG_NUMBER = re.compile(r"\d[\d_]{9,}")  # --seed takes 1_000 too
# Trying a seed against an id must take no less time than drawing its phantom.
_ROUNDS = 10_000


def is_secret(seed: object) -> bool:
    return isinstance(seed, int) and abs(seed) >= LEAST_SECRET


def without_seed(text: str) -> str:
    """A phantom's id holds its seed. A secret one gives way to a label that cannot be undone."""
    return _SEED_IN_AN_ID.sub(lambda found: _label(found[1]), text) if "-s" in text else text


public_id = without_seed


@functools.cache
def _label(digits: str) -> str:
    """Files are joined by these labels, so they must never change."""
    if not is_secret(int(digits)):
        return f"s{digits}"
    return "secret" + hashlib.pbkdf2_hmac("sha256", digits.encode(), b"ctkit", _ROUNDS).hex()[:8]


def secrets_in(steps: Iterable[Mapping[str, Any]]) -> set[str]:
    """`rank` counts too: it may be given the contest's seed, which its scores do not know."""
    steps = list(steps)
    # Once the phantoms' seed is hidden, as by `split`, any long seed may be that one.
    is_hidden = any(
        step.get("operation") == "phantom" and step.get("seed") is None for step in steps
    )
    seeds = [
        step.get("seed")
        for step in steps
        if is_hidden or step.get("operation") in (*_MAKING_DATA, "rank")
    ]
    return {str(seed).lstrip("-") for seed in seeds if is_secret(seed)}


def secrets_among(seeds: Iterable[int | None], case_ids: Sequence[str]) -> set[str]:
    """The seeds from which some of these phantoms were made, as the labels in their ids tell."""
    long = {str(seed).lstrip("-") for seed in seeds if is_secret(seed)}
    return {digits for digits in long if any(_label(digits) in case for case in case_ids)}


def public_history(steps: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The history that a file may hold, which depends on the step that wrote it."""
    if not (secrets := secrets_in(steps)) or steps[-1].get("operation") in _MAKING_DATA:
        return list(steps)
    return [without(secrets, step) for step in steps]


def without(secrets: Collection[str], value: Any) -> Any:
    """Hide these numbers, wherever they stand and however they were typed."""

    def hidden(found: re.Match) -> str:
        return HIDDEN if found[0].replace("_", "").lstrip("0") in secrets else found[0]

    if isinstance(value, dict):
        return {key: without(secrets, each) for key, each in value.items()}
    if isinstance(value, list):
        return [without(secrets, each) for each in value]
    if isinstance(value, str):
        return _LONG_NUMBER.sub(hidden, without_seed(value))
    return None if str(value).lstrip("-") in secrets else value
