from ctkit import Array, Context, Solver, param
from ctkit.solving.blocks import (
    band_limited_fbp,
    double_views,
    image_noise,
    namespace,
    suited_filter,
    typical_attenuation,
)


class Wu2015(Solver):
    """FBP without the frequencies that would streak, then detail from an interpolated residual.

    Each band of the ramp is kept only as far from the axis as the views sample it. Each round then
    doubles the views of what the image leaves unexplained, and adds their soft-thresholded FBP.
    """

    name = "wu-2015"
    family = "band decomposition"
    physics = "in-loop"
    prior = "hand-crafted"
    tune_first = ("cutoff", "bands", "noise_threshold", "threshold", "noise_cutoff")
    citation = "Wu, Maier, Yang and Fahrig, Fully3D 2015"
    departures = (
        "Built from the description in Maier et al. 2026, with bands that sum to the ramp. "
        "By default the filter, the threshold and the cutoff follow the scan's noise, and the "
        "image is floored at 0 after each round."
    )
    amplifies_rounding = True  # the best shift is a discrete choice
    fixed_gpu_batch = 8
    _fixed = {"filter": "hann", "noise_threshold": 0.0}
    presets = {
        "mayo": _fixed,
        "breast": _fixed | {"bands": 32, "iterations": 1, "reach": 1, "threshold": 0.0},
    }

    bands = param(8, "Triangular frequency bands.", low=2, high=256, search=(4, 32), log=True)
    iterations = param(3, "Rounds on the residual.", low=0, search=(1, 4))
    reach = param(2, "The largest shift of a feature, in bins.", low=0, search=(0, 12))
    threshold = param(0.01, "Soft threshold, in typical attenuations.", low=0, search=(0, 0.2))
    cutoff = param(
        1.0, "Cycles between views at which a band is halved.", low=0, search=(0.3, 3), log=True
    )
    filter = param(
        "auto",
        "FBP's filter; auto chooses by the noise.",
        choices=("auto", "ram-lak", "shepp-logan", "hann"),
    )
    noise_threshold = param(
        0.8, "The least threshold, in standard deviations of the FBP's noise.", low=0, search=(0, 2)
    )
    noise_cutoff = param(
        5.0,
        "The cutoff is divided by 1 + this times the threshold that the noise asks for.",
        low=0,
        search=(0, 20),
    )

    def reconstruct(self, sinogram: Array, context: Context) -> Array:
        xp, A = namespace(sinogram), context.A
        filter = suited_filter(sinogram, A) if self.filter == "auto" else self.filter
        least = self.noise_threshold * image_noise(sinogram, A)
        cutoff = self.cutoff / (1 + self.noise_cutoff * least[:, None])
        gains = xp.ones(self.bands, dtype=sinogram.dtype, device=sinogram.device)
        image = band_limited_fbp(sinogram, A, gains, cutoff=cutoff, filter=filter)
        threshold = least.clip(min=self.threshold) * typical_attenuation(image)
        image = image.clip(min=0)
        for _ in context.steps(self.iterations):
            residual, doubled = double_views(sinogram - A(image), A, self.reach)
            detail = doubled.fbp(residual, filter)
            image = (image + detail - detail.clip(-threshold, threshold)).clip(min=0)
        return image
