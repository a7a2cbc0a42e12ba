"""Which parameters the data can tell, and tell apart: read from the Jacobian of the residual."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

_SAME_EFFECT = 2e-3  # the sine of the angle between two columns


class Sensitivity:
    """Parameters are numbers. `tolerance` is the rise in the cost that counts as beyond doubt."""

    def __init__(self, jacobian: NDArray, parameters: Sequence[int], tolerance: float) -> None:
        # The triangular factor has the same angles between its columns, and few rows.
        factor = np.asarray(np.linalg.qr(jacobian, mode="r"))
        self._columns = dict(zip(parameters, factor.T, strict=True))
        self._tolerance = tolerance

    def _basis(self, parameters: Iterable[int]) -> dict[int, NDArray]:
        basis: dict[int, NDArray] = {}
        for parameter in parameters:
            if length := np.linalg.norm(own := self._own_part(parameter, basis)):
                basis[parameter] = own / length
        return basis

    def _own_part(self, parameter: int, basis: dict[int, NDArray]) -> NDArray:
        own = column = self._columns[parameter]
        for other in basis.values():
            own = own - other * (other @ own)
        is_distinct = np.linalg.norm(own) > _SAME_EFFECT * np.linalg.norm(column)
        return own if is_distinct else np.zeros_like(own)

    def independent(self) -> list[int]:
        """The parameters, except those whose effect the earlier ones can imitate entirely."""
        return list(self._basis(self._columns))

    def uncertainty(self, parameter: int, others: Iterable[int]) -> float:
        """How far the parameter can move unnoticed, while the others make up for it."""
        basis = self._basis(other for other in others if other != parameter)
        length = float(np.linalg.norm(self._own_part(parameter, basis)))
        return math.sqrt(self._tolerance) / length if length else math.inf

    def rivals(self, parameter: int, limit: float) -> list[int]:
        """The other parameters that must be fixed to bring its uncertainty within the limit."""
        rivals = []
        others = [other for other in self._columns if other != parameter]
        while others and self.uncertainty(parameter, others) > limit:
            rivals.append(max(others, key=lambda other: self.uncertainty(parameter, [other])))
            others.remove(rivals[-1])
        return sorted(rivals)

    def making_up(self, parameter: int, others: Sequence[int]) -> NDArray:
        """The changes in the others that best imitate a change of 1 in it."""
        columns = np.array([self._columns[other] for other in others]).T
        return np.linalg.lstsq(columns, self._columns[parameter], rcond=None)[0]
