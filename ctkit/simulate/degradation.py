"""Worse scans from better ones."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from ctkit.errors import CtkitError, UsageError
from ctkit.files.cases import Scans
from ctkit.files.history import Step
from ctkit.files.per_case import INCIDENT_PHOTONS
from ctkit.files.streams import Location
from ctkit.files.writers import write_scans
from ctkit.geometry import Geometry, checked_count
from ctkit.progress import progress
from ctkit.projector.coverage import coverage, scan_coverage


def evenly_spread_views(geometry: Geometry, count: int) -> NDArray:
    """The indices of `count` views: evenly around a full scan, or from end to end of an arc."""
    if count == geometry.views:
        return np.arange(count)
    cover, period = scan_coverage(geometry)
    if count > len(cover.position):
        cover, period = coverage(geometry.angles, 2 * np.pi), 2 * np.pi
    if count > len(cover.position):
        raise CtkitError(
            f"it has views from only {len(cover.position)} directions. Give --views at most that."
        )
    span = period if cover.closed else cover.position[-1]
    wanted = np.linspace(0, span, count, endpoint=not cover.closed)
    # The slight shift settles ties between two neighbours, always the same way.
    _, nearest = linear_sum_assignment((wanted[:, None] - 1e-7 - cover.position) ** 2)
    _, first_view = np.unique(cover.direction, return_index=True)
    return np.sort(first_view[nearest])


def degrade(scans: Location, output: Location, *, views: int | None = None) -> None:
    """Write the scans with only `views` evenly spread views."""
    if views is None:
        raise UsageError("nothing to do. Give --views N.")
    with Scans(scans) as source:
        try:
            kept = evenly_spread_views(source.geometry, checked_count("--views", views))
        except CtkitError as error:
            raise CtkitError(f"cannot keep {views} views of {source.name}: {error}") from None
        step, geometry = (
            Step("degrade", [source], {"views": views}),
            source.geometry.with_views(kept),
        )
        with (
            write_scans(output, step, geometry=geometry, window=source.window) as out,
            progress("degrade", len(source)) as bar,
        ):
            for batch in source.batches():
                batch.sinogram = batch.sinogram[:, kept]
                batch.per_case.pop("floored_rays", None)  # a count over views that are gone
                if np.ndim(batch.per_case.get(INCIDENT_PHOTONS)) == 3:
                    batch.per_case[INCIDENT_PHOTONS] = batch.per_case[INCIDENT_PHOTONS][:, kept]
                out.append(batch)
                bar.update(len(batch))
