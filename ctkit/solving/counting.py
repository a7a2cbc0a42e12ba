"""Counting the weights of a solver that holds a network and does not say so."""

import sys
from collections.abc import Iterator

from ctkit.solving.registry import FoundSolver
from ctkit.solving.solver import Solver


def weight_count(found: FoundSolver, method: Solver, stated: int) -> int | None:
    """None if the solver may use a network that it does not hold.

    A count of 0 would put such a solver on a Pareto front.
    """
    if type(method).parameter_count is not Solver.parameter_count:
        return stated
    if "torch" not in sys.modules:
        return 0
    from torch import nn

    networks = [value for value in _held_by(method) if isinstance(value, nn.Module)]
    if networks:
        return sum(weight.numel() for weight in nn.ModuleList(networks).parameters())
    if method.uses_torch or (found.source and found.source.uses_torch):
        return None
    return 0


def _held_by(method: Solver) -> Iterator[object]:
    """The attributes of the solver, its classes and its file, and the items of those."""
    for holder in (method, *type(method).__mro__, sys.modules[type(method).__module__]):
        for value in vars(holder).values():
            yield value
            if isinstance(value, dict):
                yield from value.values()
            elif isinstance(value, list | tuple):
                yield from value
