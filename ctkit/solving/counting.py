"""Counting the weights of a solver that holds a network and does not say so."""

import sys

from ctkit.solving.registry import FoundSolver
from ctkit.solving.solver import Solver


def weight_count(found: FoundSolver, method: Solver, stated: int) -> int | None:
    """None if the solver may use a network that it does not hold.

    A count of 0 would put such a solver on a Pareto front.
    """
    if type(method).parameter_count is not Solver.parameter_count:
        return stated
    if not (method.uses_torch or (found.source and found.source.uses_torch)):
        return 0
    if "torch" not in sys.modules:
        return 0
    from torch import nn

    holders = [method, *type(method).__mro__, sys.modules[type(method).__module__]]
    held = [value for holder in holders for value in vars(holder).values()]
    networks = [value for value in held if isinstance(value, nn.Module)]
    if not networks:
        return None
    return sum(weight.numel() for weight in nn.ModuleList(networks).parameters())
