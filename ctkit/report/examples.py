"""A board's best, median and worst case, with the images just as the metric saw them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from numpy.typing import NDArray

from ctkit.evaluate.metric import Calibration, Calibrator, pixels, rmse
from ctkit.evaluate.projecting import baselines
from ctkit.evaluate.reference import as_image
from ctkit.report.supply import Scored


@dataclass(frozen=True)
class Result:
    """`error` is the calibrated image minus the truth; `text` says what it scored, or why not."""

    name: str
    text: str
    error: NDArray | None = None


@dataclass(frozen=True)
class Example:
    role: str
    case_id: str
    files: Sequence[Scored]
    """The board's files of scores that hold the case, with its scans."""

    @cached_property
    def truth(self) -> NDArray:
        case = self.files[0].cases[self.case_id]
        return self._image(pixels(case.truth(), case.mask))

    def _image(self, values: NDArray) -> NDArray:
        return as_image(values, self.files[0].cases[self.case_id].mask)

    @cached_property
    def baseline(self) -> Result:
        """Calibrated over the whole patient, as when it was scored."""
        file = self.files[0]
        case = file.cases[self.case_id]
        calibrate = file.settings["calibration"] != "none"
        group = [c for c in file.cases.values() if c.group == case.group] if calibrate else [case]
        fits = Calibrator(file.settings["window"])
        for member, image in zip(group, baselines(group, None), strict=True):
            values = pixels(image, member.mask)
            fits.add(case.group, values, pixels(member.truth(), member.mask))
            if member is case:
                own = values
        fit = fits.fit(case.group) if calibrate else Calibration()
        error = self._image(fit(own)) - self.truth
        spread = rmse(fit(own), self.truth[case.mask])
        return Result("FBP (baseline)", f"hr 0, RMSE {spread:.2e}", error)

    def result(self, solver: str) -> Result:
        """Of repeated runs, the first that was supplied, with that run's own score."""
        failure = "not supplied"
        for file in self.files:
            for row, values in file.images(solver, self.case_id):
                if values is None:
                    failure = f"no image: {row['status'].replace('_', ' ')}"
                    continue
                image = self._image(Calibration(row["gain"], row["offset"])(values))
                text = f"hr {row['hr_raw']:.3f}, RMSE {row['rmse']:.2e}".replace("hr -", "hr −")
                return Result(solver, text, image - self.truth)
        return Result(solver, failure)


def choose_examples(headroom: Mapping[str, float], files: Sequence[Scored]) -> Iterator[Example]:
    """By each case's `headroom`. A case whose scans were not supplied has no stand-in."""
    order = sorted(headroom, key=lambda case: -headroom[case])
    roles = {order[0]: "best", order[-1]: "worst"} if len(order) > 1 else {order[0]: "only"}
    if len(order) > 2:
        roles[order[len(order) // 2]] = "median"
    for case in sorted(roles, key=order.index):
        if holding := [file for file in files if file.holds(case)]:
            yield Example(roles[case], case, holding)
