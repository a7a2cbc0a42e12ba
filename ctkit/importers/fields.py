"""Which axis of a flat or dark field is which."""

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError

_CASE, _VIEW, _BIN = range(3)


def mean_field(
    frames: NDArray, axes: list[tuple[int, bool]], shape: tuple[int, int, int]
) -> NDArray:
    """The mean over the frames as (case, bin), for counts of that shape that were stored by `axes`.

    The field is laid out like the counts, with frames in place of views.
    """
    (cases, _, bins), roles = shape, [role for role, _ in axes]
    if frames.ndim == 3 == len(roles):
        frames = frames.transpose(np.argsort(roles))
        if frames.shape[2] != bins or len(frames) not in (1, cases):
            frames = frames.squeeze()
    else:
        frames = frames.squeeze()
    if frames.ndim == 2:
        frames = _from_two_axes(frames, roles, cases, bins)
    if frames.shape[-1] != bins or frames.shape[:-2] not in ((), (1,), (cases,)):
        raise CtkitError(
            f"and the counts {cases} cases of {bins} bins. Save it as (bin), or like the counts "
            "with frames in place of views."
        )
    means = frames if frames.ndim == 1 else frames.mean(axis=1)
    return np.broadcast_to(means[..., ::-1] if (_BIN, True) in axes else means, (cases, bins))


def _from_two_axes(frames: NDArray, roles: list[int], cases: int, bins: int) -> NDArray:
    # Where each view is a picture of the detector, whose rows are the cases, so is the field.
    is_picture = cases > 1 and roles[1:2] == [_CASE]
    other = roles.index(_CASE if is_picture else _VIEW)
    if frames.shape[1] != bins or (len(frames) == bins and roles.index(_BIN) < other):
        frames = frames.T
    if not is_picture and len(frames) == cases:
        raise CtkitError(
            "which may be a field for each case, or frames of one field. Save it with three axes, "
            f"like the counts: ({cases}, 1, {bins}) or (1, {cases}, {bins}) if they are (case, "
            "view, bin)."
        )
    return frames[:, None] if is_picture else frames[None]
