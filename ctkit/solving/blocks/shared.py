"""Blocks that the rest of ctkit uses too. lazy_loader finds names only within a package."""

from ctkit.files.history import OutsideInput as OutsideInput
from ctkit.iterative.arrays import case_sum as case_sum
from ctkit.iterative.arrays import namespace as namespace
from ctkit.iterative.arrays import ratio as ratio
from ctkit.iterative.arrays import typical_attenuation as typical_attenuation
from ctkit.iterative.noise import image_noise as image_noise
from ctkit.iterative.noise import noise_level as noise_level
from ctkit.iterative.noise import suited_filter as suited_filter
from ctkit.iterative.noise import unexplained_noise as unexplained_noise
from ctkit.iterative.penalized import minimize_penalized as minimize_penalized
from ctkit.iterative.penalized import minimize_tv as minimize_tv
from ctkit.iterative.penalized import noise_in_matter as noise_in_matter
from ctkit.iterative.penalized import transmission_weights as transmission_weights
from ctkit.iterative.penalties import GeneralizedVariation as GeneralizedVariation
from ctkit.iterative.penalties import Penalty as Penalty
from ctkit.iterative.penalties import QGgmrf as QGgmrf
from ctkit.iterative.penalties import TotalVariation as TotalVariation
from ctkit.iterative.penalties import divergence as divergence
from ctkit.iterative.penalties import gradient as gradient
from ctkit.iterative.stopping import stop_at_noise as stop_at_noise
from ctkit.solving.scaled_projector import view_subset as view_subset
