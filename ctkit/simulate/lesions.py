"""Round lesions of low contrast, put into the soft tissue of any image or scan."""

import json
import logging
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ctkit.caveats import Accept, Check, checked, warn
from ctkit.errors import CtkitError
from ctkit.files.case_loop import case_loop, map_cases
from ctkit.files.cases import Batch, ImageBatch, Images, ScanBatch, Scans
from ctkit.files.hdf5 import File
from ctkit.files.history import Step
from ctkit.files.parts import reader_of
from ctkit.files.per_case import LESION_MASK, LESIONS, still_true
from ctkit.files.scan_folders import also_for_folders
from ctkit.files.streams import Location
from ctkit.seeds import random_for
from ctkit.simulate.scan_lesions import LesionScanner
from ctkit.simulate.strengths import Quantity, Strength, earlier_passes, recorded
from ctkit.units import WATER_PER_MM

log = logging.getLogger(__name__)

_MOST_LESIONS = 255  # the mask is of uint8
_TISSUE_SPREAD = 0.25  # takes in fat and glands, and leaves out lung and compact bone
_CLEARANCE = 3  # pixels of tissue around a lesion, against which its contrast is measured
_SAMPLES = 8  # a side, in each pixel
LESION_QUANTITIES = (
    Quantity("count", 0, _MOST_LESIONS, whole=True),
    Quantity("contrast", -1000, 3000),
    Quantity("diameter", 1e-6, 1e3),
)


def soft_tissue(image: NDArray) -> NDArray:
    """The pixels near the image's commonest matter: the median value, weighted by attenuation."""
    smooth = ndimage.median_filter(image, 3)
    matter = np.sort(smooth[smooth > 0], axis=None).astype(np.float64)
    if not matter.size:
        return np.zeros(image.shape, bool)
    usual = matter[np.searchsorted(matter.cumsum(), matter.sum() / 2)]
    return np.abs(smooth - usual) <= _TISSUE_SPREAD * usual


def add_lesions(
    batch: ImageBatch,
    pixel_mm: float,
    randoms: Sequence[np.random.Generator],
    count: NDArray,
    contrast_hu: NDArray,
    diameter_mm: NDArray,
) -> NDArray:
    """Put lesions into a batch, beside those that it has. Returns how many fitted in each case."""
    masks = batch.per_case.get(LESION_MASK, np.zeros(batch.image.shape)).astype(np.uint8)
    if masks.shape != batch.image.shape:
        raise CtkitError(f"/per_case/{LESION_MASK} does not have the images' shape. Remove it.")
    added, records = np.zeros(len(batch), np.int64), []
    for case, (image, mask, random) in enumerate(zip(batch.image, masks, randoms, strict=True)):
        radius, tissue = diameter_mm[case] / pixel_mm / 2, soft_tissue(image)
        listed = _listed(batch, case, int(mask.max()))
        for _ in range(min(int(count[case]), _MOST_LESIONS - int(mask.max()))):
            room = ndimage.distance_transform_edt(np.pad(tissue & (mask == 0), 1))[1:-1, 1:-1]
            if not len(places := np.argwhere(room > radius + _CLEARANCE)):
                break
            near, shares = _disc(random.choice(places), radius, random)
            change = shares * contrast_hu[case] / 1000 * WATER_PER_MM
            image[near] += np.maximum(change, -np.maximum(image[near], 0))  # not below vacuum
            mask[near][shares >= min(0.5, shares.max())] = mask.max() + 1
            added[case] += 1
            # In pixels, because a phantom takes its size in mm from the geometry of its scan.
            listed.append([float(2 * radius), float(contrast_hu[case])])
        records.append(json.dumps(listed))
    batch.per_case |= {
        LESION_MASK: masks,
        LESIONS: np.array(records),
        "lesion_count": np.array([np.count_nonzero(np.unique(mask)) for mask in masks]),
        "lesion_hu": contrast_hu,
        "lesion_mm": diameter_mm,
    }
    return added


def _listed(batch: ImageBatch, case: int, count: int) -> list[list[float] | None]:
    """What is recorded of the lesions that a case has already. A crop may have taken the last."""
    try:
        listed = json.loads(batch.per_case[LESIONS][case]) if LESIONS in batch.per_case else []
        return (listed + [None] * count)[:count]
    except (ValueError, TypeError):
        raise CtkitError(f"/per_case/{LESIONS} is damaged. Remove it.") from None


def _disc(pixel: NDArray, radius: float, random: np.random.Generator) -> tuple[tuple, NDArray]:
    """A patch around the pixel, and the share of each of its pixels that the disc covers."""
    reach = int(radius) + 1
    side = 2 * reach + 1
    steps = (np.arange(side * _SAMPLES) + 0.5) / _SAMPLES - side / 2
    down, right = random.uniform(-0.5, 0.5, 2)
    inside = np.clip(
        0.5 + (radius - np.hypot(steps[:, None] - down, steps - right)) * _SAMPLES, 0, 1
    )
    shares = inside.reshape(side, _SAMPLES, side, _SAMPLES).mean(axis=(1, 3))
    if radius < 1:  # too few samples fall inside to add up to its area
        shares *= np.pi * radius**2 / max(shares.sum(), 1e-30)
    return tuple(slice(middle - reach, middle + reach + 1) for middle in pixel), shares


@checked
def insert_lesions(
    images: Location,
    output: Location,
    *,
    count: Strength = 3,
    contrast: Strength = -40,
    diameter: Strength = 10,
    seed: int = 0,
    threads: int | None = None,
    shard: str | None = None,
    accept: Accept = (),
) -> None:
    """Write images or scans with `count` lesions each, of `contrast` HU and `diameter` mm."""
    given = {"count": count, "contrast": contrast, "diameter": diameter}
    _insert(images, output, given=given, seed=seed, threads=threads, shard=shard)


@also_for_folders
def _insert(
    location: Location,
    output: Location,
    *,
    given: dict[str, Strength],
    seed: int,
    threads: int | None,
    shard: str | None,
) -> None:
    with File(location) as file, case_loop(file.kind, output, shard) as loop:
        is_scans = reader_of(file) is Scans
        source = loop.open(Scans, file) if is_scans else loop.open(Images, file)
        if isinstance(source, Scans):
            scanner, geometry = LesionScanner(source, threads), source.geometry
            pixel_mm, size, attributes = geometry.pixel_mm, geometry.image_size, {}
        else:
            geometry, pixel_mm, size = None, source.pixel_mm, source.size
            attributes = {"free_scale": int(source.free_scale)}
        passes = earlier_passes(source, "insert-lesions")
        wanted = np.array(
            [q.for_cases(given[q.name], source, seed, passes) for q in LESION_QUANTITIES]
        )
        if (smallest := wanted[2].min()) < pixel_mm:
            warn(
                Check.SIMULATION,
                source.name,
                f"lesions of {smallest:.3g} mm are smaller than a pixel ({pixel_mm:.3g} mm), so "
                "they show less than their contrast.",
            )
        step = Step("insert-lesions", [source], recorded(**given), seed)
        carried = still_true(source.per_case_names, same_sinogram=geometry is not None)
        added = np.zeros(len(source), np.int64)

        def insert(batch: ImageBatch, indices: range) -> ImageBatch:
            batch.per_case = {name: batch.per_case[name] for name in carried}
            randoms = [random_for(seed, "lesions", passes, case) for case in batch.case_id]
            added[indices] = add_lesions(batch, pixel_mm, randoms, *wanted[:, indices])
            return batch

        def insert_into_scans(batch: ScanBatch, indices: range) -> ScanBatch:
            anatomy = scanner.anatomy(batch)
            diseased = insert(ImageBatch(image=anatomy.copy(), **batch.labels()), indices)
            scanner.add(batch, diseased.image - anatomy)
            batch.per_case = diseased.per_case
            if batch.truth is not None:
                batch.truth = diseased.image
            return batch

        def batches() -> Iterator[Batch]:
            yield from map_cases(source, insert_into_scans if geometry else insert)
            if wanted[0].any() and not added.any() and not source.shard:  # another shard may
                raise CtkitError(
                    f"no image of {source.name} has room for such a lesion in its soft tissue. "
                    f"They are {size * pixel_mm:.4g} mm wide. Give a smaller --diameter."
                )
            if geometry:
                scanner.check_noise()

        loop.write(
            step,
            batches(),
            geometry=geometry,
            pixel_mm=pixel_mm,
            window=source.window,
            attributes=attributes,
        )
        if short := int((added < wanted[0]).sum()):
            log.warning(
                f"{short} of {len(added)} images had room for fewer lesions than asked. Smaller "
                "ones fit more easily."
            )
