from ctkit import Array, Context, Solver, param
from ctkit.solving.blocks import QGgmrf, minimize_penalized, noise_in_matter, transmission_weights


class PwlsQGgmrf(Solver):
    """Model-based iterative reconstruction: weighted least squares with the q-GGMRF prior.

    The prior is quadratic on differences below the threshold, which keeps a natural texture, and
    grows more slowly above it, which keeps edges.
    """

    name = "pwls-qggmrf"
    family = "classical"
    physics = "in-loop"
    prior = "hand-crafted"
    tune_first = ("strength", "gamma", "threshold")
    citation = "Thibault, Sauer, Bouman and Hsieh, Med. Phys. 34(11), 2007"
    departures = (
        "It is 2-D, with eight neighbours. Primal-dual steps replace coordinate descent, and the "
        "prior's weight follows the noise in the residual. Rays are weighted by exp(-0.8 g); "
        "gamma=1 gives their inverse variances."
    )
    presets = {"mayo": {}, "breast": {}}

    iterations = param(200, "The most primal-dual steps.", low=1, search=(20, 1000), log=True)
    tolerance = param(
        0.01,
        "A case ends once ten steps change it by less than this share of its noise. With 0, every "
        "step is taken.",
        low=0,
        formerly=0.0,
    )
    sweeps = param(3, "Steps on the penalty alone, within each step.", low=0, formerly=0)
    strength = param(0.42, "The prior, relative to the noise.", low=0, search=(0.03, 1), log=True)
    ease = param(0.25, "The least factor on the strength, for quiet scans.", low=0, high=1)
    exponent = param(1.2, "The power with which large differences count.", low=1, high=2)
    threshold = param(
        0.01,
        "Where the prior stops being quadratic, in typical attenuations; 0.01 is about 10 HU.",
        low=1e-6,
        search=(1e-3, 0.1),
        log=True,
    )
    gamma = param(0.8, "A ray's weight is exp(-gamma g).", low=0, search=(0, 1))

    def reconstruct(self, sinogram: Array, context: Context) -> Array:
        weights = transmission_weights(sinogram, self.gamma)
        return minimize_penalized(
            sinogram,
            context.A,
            context.steps(self.iterations),
            QGgmrf(self.exponent, self.threshold),
            strength=self.strength * noise_in_matter(sinogram, weights),
            ease=self.ease,
            tolerance=self.tolerance,
            sweeps=self.sweeps,
            ray_weights=weights,
        )
