"""Small stand-ins for large scans, on which a network learns its first steps many times faster."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import torch

from ctkit.projector import Projector
from ctkit.solving.blocks.patches import random_mosaic
from ctkit.solving.scaled_projector import ScaledProjector

if TYPE_CHECKING:
    from ctkit.solving.learned import TrainingBatch


def miniature(batch: "TrainingBatch", size: int = 128) -> "TrainingBatch":
    """A mosaic of the truth, of about this side, scanned by the scanner's scale model.

    Pixels and bins keep their width, and the views shrink in step with the image, so streaks look
    as they did. The noise is the scans' own, scaled to be as strong in the FBP as it was. A batch
    of less than twice this size is returned as it is.
    """
    A, geometry = batch.A, batch.A.geometry
    if (factor := geometry.image_size // size) < 2:
        return batch
    small = ScaledProjector(_scale_model(A.projector, factor), A.attenuation)
    small.filter = A.filter
    views, bins = small.geometry.sinogram_shape
    seen = torch.as_tensor(small.geometry.field_of_view_mask(), device=batch.truth.device)
    truth = random_mosaic(batch.truth, small.geometry.image_size) * seen
    first = (geometry.bins - bins) // 2
    noise = (batch.sinogram - A(batch.truth))[..., ::factor, first : first + bins]
    gain = math.sqrt(views / geometry.views) * A.line_integral / small.line_integral
    return replace(batch, A=small, truth=truth, sinogram=small(truth) + gain * noise)


@lru_cache(maxsize=8)
def _scale_model(A: Projector, factor: int) -> Projector:
    geometry = A.geometry
    changes: dict[str, Any] = {
        "image_size": geometry.image_size // factor // 2 * 2,
        "bins": -(-geometry.bins // factor),
    }
    changes |= {"bin_offset": geometry.bin_offset / factor, "angles": geometry.angles[::factor]}
    if geometry.beam == "fan":
        distances = "source_to_center_mm", "source_to_detector_mm"
        changes |= {name: getattr(geometry, name) / factor for name in distances}
    return A.for_geometry(geometry.replace(**changes))
