"""Which files on two sides bear the same name, whatever is wrapped around it.

`net/out/P1_7_denoised.npy` is `full/P1/007.dcm`: what all names on a side share tells nothing.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

Words = tuple[str, ...]

_WORD = re.compile(r"[0-9]+|[^\W\d_]+")
# DICOM files are often named by a UID, whose last number is no ending.
_ENDING = re.compile(r"(\.[A-Za-z][A-Za-z0-9]{0,3})?(\.gz)?$")


def without_ending(path: Path) -> Path:
    return path.with_name(_ENDING.sub("", path.name, count=1) or path.name)


def paired_names(own: Sequence[Path], true: Sequence[Path]) -> dict[int, int]:
    """For each of `own` that has a namesake, its place in `true`. The paths have no endings."""
    best: dict[int, int] = {}
    for own_keys, true_keys in _keys(own, true) if own and true else ():
        places = {key: at for at, key in enumerate(true_keys) if key}
        if len(places) < len(true) or len(set(own_keys)) < len(own):
            continue
        pairs = {at: places[key] for at, key in enumerate(own_keys) if key in places}
        if len(pairs) > len(best):
            best = pairs
        if len(best) == min(len(own), len(true)):
            break
    return best


def _keys(own: Sequence[Path], true: Sequence[Path]) -> Iterator[list[list[Words]]]:
    """Ever looser ways to spell the names of both sides."""
    inner = [_below_common_folder(side) for side in (own, true)]
    for depth in range(1, 1 + max(len(path.parts) for side in inner for path in side)):
        yield [[_words(path.parts[-depth:]) for path in side] for side in (own, true)]
    words = [[_words(path.parts) for path in side] for side in inner]
    yield list(map(_without_shared_letters, words))
    yield list(map(_varying, words))


def _below_common_folder(paths: Sequence[Path]) -> list[Path]:
    depth = _common_start([path.parent.parts for path in paths])
    return [Path(*path.parts[depth:]) for path in paths]


def _words(parts: Sequence[str]) -> Words:
    words = _WORD.findall(" ".join(parts).casefold())
    return tuple(word.lstrip("0") or "0" for word in words)


def _without_shared_letters(names: Sequence[Words]) -> list[Words]:
    shared = {word for word in set(names[0]).intersection(*names) if not word.isdigit()}
    return [tuple(word for word in name if word not in shared) for name in names]


def _varying(names: Sequence[Words]) -> list[Words]:
    """The words in which names differ. One that a folder and its files both bear counts once."""
    if len(set(map(len, names))) == 1:
        columns = dict.fromkeys(each for each in zip(*names, strict=True) if len(set(each)) > 1)
        return [tuple(column[at] for column in columns) for at in range(len(names))]
    start = _common_start(names)
    end = _common_start([name[start:][::-1] for name in names])
    return [name[start : len(name) - end] for name in names]


def _common_start(names: Sequence[Words]) -> int:
    return len(list(takewhile(lambda words: len(set(words)) == 1, zip(*names, strict=False))))
