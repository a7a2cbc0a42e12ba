"""Joining by order, where the files say nothing else: the orders that an entry may be in."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ctkit.binning import spread_over
from ctkit.errors import CtkitError
from ctkit.evaluate.scoring.best_join import Join
from ctkit.evaluate.scoring.case import Case
from ctkit.evaluate.scoring.places import Place, places_in, series_name
from ctkit.evaluate.scoring.scan_cases import ScanCase, baselines, scanned
from ctkit.evaluate.scoring.thumbnails import best_orientation, correlations, pattern_of
from ctkit.files.blind import blind_ids
from ctkit.importers.name_pairs import paired_names
from ctkit.importers.paths import natural_order
from ctkit.importers.source import SourceFile
from ctkit.importers.stack import Stack, dicom_order
from ctkit.orientations import ORIENTATIONS

ORDERS = ("auto", "scans", "blind")
_SAMPLES = 4
_ROUNDING = 1e-6

T = TypeVar("T")


def by_order(
    source: SourceFile, stacks: Sequence[Stack], cases: Sequence[Case], order: str
) -> list[Join]:
    """The usual order, and then others that programs take. There is none if the counts differ."""
    images = _in_order(source, stacks)
    if named := _volumes_by_name(stacks, cases):
        images, cases = named
    if len(images) != len(cases):
        return []
    blind = cases
    if order != "scans":
        blind = [case for _, case in blind_cases(cases)] or cases
    if order == "blind" or _looks_blind(cases, blind, images):
        return [Join("by order of the blind file", dict(zip(blind, images, strict=True)))]
    joins = [Join("by order", dict(zip(cases, images, strict=True)))]
    if order != "auto":
        return joins
    for words, true, own in _other_orders(cases, images):
        places = dict(zip(true, own, strict=True))
        if all(places != join.places for join in joins):
            joins.append(Join(f"by order, {words}", places))
    return joins


def _other_orders(
    cases: Sequence[Case], images: Sequence[Place]
) -> Iterator[tuple[str, Sequence[Case], Sequence[Place]]]:
    backwards = "with each series backwards"
    if all(map(_has_height, cases)):
        yield backwards, _each_backwards(cases, lambda case: case.group), images
    elif all(place.plane for place in images):
        yield backwards, cases, _each_backwards(images, lambda place: series_name(place.stack))
    paths = {case: case.stack.source.path for case in cases if case.stack}
    if len(paths) == len(cases):
        numbered = {
            case: [natural_order(x) for x in (*p.parents[::-1], p)] for case, p in paths.items()
        }
        yield "of the truth's file names", sorted(cases, key=numbered.__getitem__), images
        yield "of the truth's file names as text", sorted(cases, key=paths.__getitem__), images
    if all(place.stack.is_dicom for place in images):
        by_name = sorted(images, key=lambda place: natural_order(place.stack.source.path))
        yield "of its file names", cases, by_name


def _has_height(case: Case) -> bool:
    if isinstance(case, ScanCase):
        return "position_mm" in case.scans.per_case_names
    is_listed = case.stack and case.stack.per_case("position_mm", case.at) is not None
    return bool(case.plane or is_listed)


def _each_backwards(items: Sequence[T], key: Callable[[T], Hashable]) -> list[T]:
    return [item for _, run in groupby(items, key) for item in list(run)[::-1]]


def _volumes_by_name(
    stacks: Sequence[Stack], cases: Sequence[Case]
) -> tuple[list[Place], list[Case]] | None:
    """Images and cases in one order, if each series has a namesake of its length in the truth."""
    series, true_series = defaultdict(list), defaultdict(list)
    for place in places_in(stacks):
        series[series_name(place.stack)].append(place)
    for case in cases:
        if case.stack:
            true_series[series_name(case.stack)].append(case)
    own, true = list(series.values()), list(true_series.values())
    pairs = paired_names(list(series), list(true_series))
    if len(true) < 2 or len(pairs) < min(len(own), len(true)):
        return None
    if any(len(own[a]) != len(true[b]) for a, b in pairs.items()):
        return None
    return [place for a in pairs for place in own[a]], [c for b in pairs.values() for c in true[b]]


def blind_cases(cases: Sequence[Case]) -> list[tuple[str, Case]]:
    """Each case with its blind id, as in the blind copies of the files of scans, one by one."""
    found: list[tuple[str, Case]] = []
    for _, run in groupby(scanned(cases), lambda case: case.scans):
        own = list(run)
        ids = blind_ids([case.id for case in own], [case.measurement_hash for case in own])
        found += [(label, own[index]) for label, index in ids.items()]
    return found


def _in_order(source: SourceFile, stacks: Sequence[Stack]) -> list[Place]:
    """Files go by their names, but the slices in a folder of DICOM go by their positions."""
    if not source.path.is_dir() or not all(each.is_dicom for each in stacks if not each.fault):
        return places_in(stacks)
    by_file, used, places = {stack.source: stack for stack in stacks}, Counter[SourceFile](), []
    for file in dicom_order(list(by_file), source.name):
        places.append(Place(by_file[file], used[file]))
        used[file] += 1
    return places


def _looks_blind(cases: Sequence[Case], blind: Sequence[Case], images: Sequence[Place]) -> bool:
    """Whether, where the two orders differ, each image is most like its blind order's case."""
    places = [at for at, case in enumerate(cases) if case is not blind[at]]
    places = [at for at in places if cases[at].mask is cases[places[0]].mask]
    patterns, sample = [], []
    for at in spread_over(places, _SAMPLES):
        try:
            pattern = pattern_of(images[at].image(cases[at]), cases[at].mask)
        except CtkitError:
            continue  # it is named when the entry is scored
        if pattern.any():
            patterns.append(pattern)
            sample.append(at)
    if not sample:
        return False
    own = np.array(patterns)
    rivals = [order[at] for order in (blind, cases) for at in sample]
    true = np.array([pattern_of(_picture(case), case.mask) for case in rivals])
    if _hits(own, true)[1] == _SAMPLES:  # the usual case, which needs no search for a flip
        return False
    blind_hits, own_hits = _hits(ORIENTATIONS[best_orientation(own, true)](own), true)
    return blind_hits > own_hits and 4 * blind_hits >= 3 * len(sample)


def _picture(case: Case) -> NDArray:
    return case.truth() if case.has_truth else next(baselines([case], threads=1))


def _hits(own: NDArray, true: NDArray) -> tuple[int, int]:
    """How many images are most like their truth in the first half of `true`, and in the second."""
    likeness = correlations(own, true)
    is_best = likeness >= likeness.max(axis=1, keepdims=True) - _ROUNDING
    return is_best.trace(), is_best[:, len(own) :].trace()
