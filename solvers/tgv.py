from ctkit import Array, Context, Solver, param
from ctkit.solving.blocks import (
    GeneralizedVariation,
    minimize_penalized,
    noise_in_matter,
    transmission_weights,
)


class Tgv(Solver):
    """Weighted least squares with total generalised variation, which allows ramps as well as edges.

    Where total variation turns a gradual change into a staircase, this keeps it smooth.
    """

    name = "tgv"
    family = "classical"
    physics = "in-loop"
    prior = "hand-crafted"
    tune_first = ("strength", "gamma", "ratio")
    citation = (
        "Bredies, Kunisch and Pock, SIAM J. Imaging Sci. 3(3), 2010; "
        "for CT, Niu et al., Phys. Med. Biol. 59(12), 2014"
    )
    departures = (
        "The steps, and the rule that sets the penalty's weight, are those of tv-iterative, with "
        "several sweeps of the penalty in each step. Rays are weighted by exp(-0.8 g); gamma=1 "
        "gives their inverse variances."
    )
    presets = {"mayo": {}, "breast": {}}

    iterations = param(300, "The most primal-dual steps.", low=1, search=(20, 1000), log=True)
    tolerance = param(
        0.01,
        "A case ends once ten steps change it by less than this share of its noise. With 0, every "
        "step is taken.",
        low=0,
        formerly=0.0,
    )
    sweeps = param(3, "Steps on the penalty alone, within each step.", low=0, formerly=0)
    strength = param(0.8, "The penalty, relative to the noise.", low=0, search=(0.1, 3), log=True)
    ease = param(0.25, "The least factor on the strength, for quiet scans.", low=0, high=1)
    ratio = param(
        2.0, "The weight of bends over that of edges.", low=1e-3, search=(0.5, 8), log=True
    )
    gamma = param(0.8, "A ray's weight is exp(-gamma g).", low=0, search=(0, 1))

    def reconstruct(self, sinogram: Array, context: Context) -> Array:
        weights = transmission_weights(sinogram, self.gamma)
        return minimize_penalized(
            sinogram,
            context.A,
            context.steps(self.iterations),
            GeneralizedVariation(self.ratio),
            strength=self.strength * noise_in_matter(sinogram, weights),
            ease=self.ease,
            tolerance=self.tolerance,
            sweeps=self.sweeps,
            ray_weights=weights,
        )
