"""Keeps the series and doses in one folder apart, by what their headers say."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ctkit.caveats import Check, History, refuse
from ctkit.errors import CtkitError, some
from ctkit.evaluate.quality.repeats import Image
from ctkit.files.per_case import ACQUISITION
from ctkit.importers.acquisition import Acquisition
from ctkit.importers.stack import Stack

# A modulated tube current differs from slice to slice. Within this ratio, noise is within 6 %.
_ONE_DOSE = 1.25
_LABELS = {
    "voltage_kv": "{:g} kV",
    "current_ma": "{:.4g} mA",
    "exposure_mas": "{:.4g} mAs",
    "kernel": "{}",
    "thickness_mm": "{:.3g} mm",
}


class ImageSeries(NamedTuple):
    label: str
    """What tells the series from the others of its entry, if there are any."""
    acquisition: Acquisition
    present: list[Image]
    absent: list[Image]


def series_in(
    name: str, present: Sequence[Stack], absent: Sequence[Stack], pool: bool, history: History
) -> list[ImageSeries]:
    """With `pool`, series of the same settings are repeats of each other."""
    found, without = _parted(present, pool), _parted(absent, pool)
    labels = _labels(list(found))
    if len(found) == len(without) == 1 and not _is_alike(*found, *without):
        both = " and ".join(_labels([*found, *without]))
        cause = f"the images with and without inserts differ: {both}. Scan and reconstruct alike."
        refuse(Check.REPEATS, name, cause, history)
    series = []
    for label, (own, images) in zip(labels, found.items(), strict=True):
        partners = [x for x in without if len(found) == len(without) == 1 or _is_alike(own, x)]
        rivals = [x for x in found if partners and _is_alike(x, partners[0])]
        if len(partners) > 1 or len(rivals) > 1:
            raise CtkitError(
                f"{name} and its --absent hold series whose headers do not tell which belong "
                "together. Give each pair as an entry of its own, or --pool-series if the series "
                "are repeated scans."
            )
        series.append(ImageSeries(label, own, images, without[partners[0]] if partners else []))
    if without and not any(each.absent for each in series):
        raise CtkitError(
            f"no series of --absent has the dose, voltage and kernel of one in {name} "
            f"({some(labels)}). Scan and reconstruct both alike."
        )
    return series


def _parted(stacks: Sequence[Stack], pool: bool) -> dict[Acquisition, list[Image]]:
    """The slices of each series and dose, in the order of their positions."""
    stated = {
        (stack, at): Acquisition.from_stored(stack.per_case(ACQUISITION, at))
        for stack in stacks
        for at in range(stack.shape[0])
    }
    sizes = Counter(each.series for each in stated.values())
    alike = defaultdict(list)
    for image, each in stated.items():
        # Repeated scans of one slice are each a series, and none of them has a noise by itself.
        if pool or sizes[each.series] == 1:
            each = each._replace(series="", series_number=0)
        thickness = round(each.thickness_mm, 2)
        alike[each._replace(current_ma=0, exposure_mas=0, thickness_mm=thickness)].append(image)
    parted = {}
    for settings, images in alike.items():
        for own in _doses(images, stated):
            usual = stated[own[len(own) // 2]]
            key = settings._replace(current_ma=usual.current_ma, exposure_mas=usual.exposure_mas)
            parted[key] = own
            if stated[own[0]].series:
                own.sort(key=lambda x: (stated[x].series, x[0].per_case("position_mm", x[1]) or 0))
    return parted


def _doses(images: Sequence[Image], stated: dict[Image, Acquisition]) -> list[list[Image]]:
    doses: list[list[Image]] = []
    for image in sorted(images, key=lambda x: (stated[x].exposure_mas, stated[x].current_ma)):
        own = next((each for each in doses if _is_alike(stated[each[0]], stated[image])), None)
        if own is None:
            doses.append([image])
        else:
            own.append(image)
    return doses


def _is_alike(a: Acquisition, b: Acquisition) -> bool:
    """Whether two acquisitions agree in all the settings that both state."""
    doses = [(a.current_ma, b.current_ma), (a.exposure_mas, b.exposure_mas)]
    others = [
        (a.voltage_kv, b.voltage_kv),
        (a.kernel, b.kernel),
        (round(a.thickness_mm, 2), round(b.thickness_mm, 2)),
    ]
    is_one_dose = all(max(pair) <= _ONE_DOSE * min(pair) for pair in doses if all(pair))
    return is_one_dose and all(x == y for x, y in others if x and y)


def _labels(series: Sequence[Acquisition]) -> list[str]:
    """The settings that differ, and where those do not suffice, the series' numbers."""
    differing = [name for name in _LABELS if len({getattr(each, name) for each in series}) > 1]
    if {"current_ma", "exposure_mas"} <= set(differing):
        differing.remove("exposure_mas")
    words = [
        [_LABELS[name].format(value) for name in differing if (value := getattr(each, name))]
        for each in series
    ]
    if len(set(map(tuple, words))) < len(series):
        numbers = [each.series_number for each in series]
        if len(set(numbers)) < len(series):
            numbers = list(range(1, len(series) + 1))
        words = [[f"series {x:.0f}", *own] for x, own in zip(numbers, words, strict=True)]
    return [" ".join(each) for each in words]
