"""Scans of given images."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Accept, Caveat, Check, checked
from ctkit.checks.angles import angle_problem
from ctkit.checks.detector import Shadows, gap_problem
from ctkit.checks.problems import CaseProblems, refuse_or_warn
from ctkit.checks.window import Window
from ctkit.errors import CtkitError
from ctkit.files.case_loop import case_loop
from ctkit.files.cases import BATCH, Images, ScanBatch
from ctkit.files.config import GeometrySource, load_geometry
from ctkit.files.history import Step
from ctkit.files.per_case import still_true
from ctkit.files.streams import Location
from ctkit.geometry import checked_count
from ctkit.limits import MOST_OVERSAMPLING
from ctkit.projector import Projector
from ctkit.projector.requested import requested_projector

_INVERSE_CRIME = Caveat(
    Check.INVERSE_CRIME,
    is_accepted=False,
    cause="the scans were made with the solvers' own matrix, which flatters iterative methods.",
)


def oversampled(A: Projector, factor: int) -> Callable[[NDArray], NDArray]:
    """A projection that cuts each pixel into factor² squares, and averages `factor` rays a bin."""
    if factor == 1:
        return A
    coarse = A.geometry
    fine = A.for_geometry(
        coarse.replace(
            image_size=coarse.image_size * factor,
            pixel_mm=coarse.pixel_mm / factor,
            bins=coarse.bins * factor,
            bin_mm=coarse.bin_mm / factor,
            bin_offset=coarse.bin_offset * factor,
        )
    )

    def project_finely(images: NDArray) -> NDArray:
        rays = fine(images.repeat(factor, axis=-1).repeat(factor, axis=-2))
        return np.mean([rays[..., ray::factor] for ray in range(factor)], axis=0)

    return project_finely


@checked
def project(
    images: Location,
    output: Location,
    *,
    geometry: GeometrySource,
    oversample: int = 2,
    window: Window | None = None,
    device: str = "auto",
    backend: str = "auto",
    threads: int | None = None,
    shard: str | None = None,
    accept: Accept = (),
) -> None:
    """Write noiseless scans of the images, with the images as their truth."""
    oversample = checked_count("oversample", oversample, MOST_OVERSAMPLING)
    with case_loop("scans", output, shard) as loop:
        source = loop.open(Images, images)
        step = Step("project", [source], {"oversample": oversample})
        if oversample == 1:  # asked for by name, so it is stored without being printed
            step.caveats.append(_INVERSE_CRIME)
        pixel_mm = None if source.free_scale else source.pixel_mm
        try:
            scan = load_geometry(geometry, source.size, pixel_mm, step.inputs)
        except CtkitError as error:
            raise CtkitError(f"cannot project {source.name}: {error}") from None
        refuse_or_warn(str(geometry), [angle_problem(scan.angles) or gap_problem(scan)])
        A = requested_projector(scan, device, backend, threads)
        measure, shadows, problems = oversampled(A, oversample), Shadows(scan), CaseProblems()
        carried = still_true(source.per_case_names, same_sinogram=False)
        enlargement = scan.pixel_mm / source.pixel_mm if source.free_scale else 1

        def batches() -> Iterator[ScanBatch]:
            for indices, length in source.batches_of_the_whole(BATCH if oversample <= 2 else 4):
                batch = source.read(indices)
                batch.per_case = {name: batch.per_case[name] for name in carried}
                if "lesion_mm" in carried:  # images without a size of their own have got one
                    batch.per_case["lesion_mm"] = batch.per_case["lesion_mm"] * enlargement
                # Sums round by the batch's size, and a shard's hashes must be those of one run.
                padded = np.pad(batch.image, [(0, length - len(batch)), (0, 0), (0, 0)])
                sinogram = measure(padded)[: len(batch)]
                for case, views in zip(batch.case_id, sinogram, strict=True):
                    problems.add(case, shadows.truncation_problem(views))
                yield ScanBatch(sinogram=sinogram, truth=batch.image, **batch.labels())
            problems.refuse_or_warn(source.name, len(source), ())
            step.settings["backend"] = A.backend  # last, as a GPU's kernel may fail its check

        loop.write(step, batches(), geometry=scan, window=window or source.window)
