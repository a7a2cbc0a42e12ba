"""The primal-dual step's formulas on NumPy batches, each part in one pass over memory.

The kernels only bring each pixel its neighbours, which the callers do with slices for tensors.
"""

from typing import Any

import numpy as np
from numba import extending, types
from numpy.typing import NDArray

from ctkit.iterative import formulas
from ctkit.iterative.formulas import NEIGHBOURS
from ctkit.projector.cpu.jit import bare_kernel, checked, kernel
from ctkit.projector.cpu.vector_math import logarithm_to_base_two, two_to_the_minus

# A call, or a check for division by zero, would keep a loop from vectorising.
_INLINED: Any = {"forceinline": True, "error_model": "numpy"}
_for_kernels = extending.register_jitable(**_INLINED)


@extending.overload(formulas.at_least, jit_options=_INLINED, strict=False)
def _at_least(value: Any, least: Any) -> Any:
    return lambda value, least: least if value < least else value


@extending.overload(formulas.root, jit_options=_INLINED, strict=False)
def _root(value: Any) -> Any:
    return lambda value: np.sqrt(value)


@extending.overload(formulas.raised, jit_options=_INLINED, strict=False)
def _raised(value: Any, exponent: Any) -> Any:
    if value == types.float32:  # the C library's power would keep the loop from vectorising
        return lambda value, exponent: two_to_the_minus(-exponent * logarithm_to_base_two(value))
    return lambda value, exponent: value**exponent


for _formula in formulas.FOR_KERNELS:
    _for_kernels(_formula)


@bare_kernel
def image_step(
    image: NDArray, kept: float, tau: NDArray, back: NDArray, slope: NDArray,
    latest: NDArray, ahead: NDArray,
) -> None:  # fmt: skip
    """Move `image`. The step's result goes to `latest`, and its extrapolation to `ahead`."""
    kept = image.dtype.type(kept)
    for case in range(len(image)):
        step = tau[case]
        for row in range(image.shape[1]):
            old, data, pull = image[case, row], back[case, row], slope[case, row]
            result, further = latest[case, row], ahead[case, row]
            for i in range(len(old)):
                result[i] = new = formulas.descended(old[i], kept, step, data[i] + pull[i])
                old[i], further[i] = formulas.relaxed_step(old[i], new)


@bare_kernel
def variation_slope(down: NDArray, right: NDArray, slope: NDArray) -> None:
    """Minus the divergence."""
    last, zero = slope.shape[1] - 1, slope.dtype.type(0)
    for case in range(len(slope)):
        for row in range(last + 1):
            above, here, result = down[case, row - 1], down[case, row], slope[case, row]
            _backward(right[case, row], result)
            for i in range(len(result)):
                change = (above[i] if row else zero) - (here[i] if row < last else zero)
                result[i] = change - result[i]


@bare_kernel
def variation_step(
    down: NDArray, right: NDArray, image: NDArray, sigma: NDArray, across: NDArray
) -> None:
    """`across` is room for one row."""
    rows, columns = image.shape[1:]
    for case in range(len(image)):
        step = sigma[case]
        for row in range(rows):
            here, below = image[case, row], image[case, row + (row + 1 < rows)]
            p, q = down[case, row], right[case, row]
            _forward(here, across)
            for i in range(columns):
                by_down, by_right = step * (below[i] - here[i]), step * across[i]
                p[i], q[i] = formulas.edge_duals(p[i], q[i], by_down, by_right)


@kernel
def generalized_step(
    down: NDArray, right: NDArray, slopes: NDArray, bends: NDArray, image: NDArray,
    tau: NDArray, sigma: NDArray, ratio: float,
) -> None:  # fmt: skip
    """A row's slopes need the old bends of the next row, and its bends the slopes of the last."""
    (rows, columns), radius = image.shape[1:], image.dtype.type(ratio)
    lines = np.zeros((7, columns), image.dtype)
    first, second, nothing = lines[4], lines[5], lines[6]
    for case in range(len(image)):
        primal, dual, u_above, v_above = tau[case], sigma[case], nothing, nothing
        for row in range(rows):
            next_row, p, q = min(row + 1, rows - 1), down[case, row], right[case, row]
            yy, xx, shear = bends[0, case, row], bends[1, case, row], bends[2, case, row]
            u, v = lines[row % 2], lines[2 + row % 2]  # the slopes, twice as far

            field, below = slopes[0, case, row], bends[0, case, next_row]
            _forward(shear, first)
            for i in range(columns):
                change = below[i] - yy[i]
                field[i], u[i] = formulas.slope_step(field[i], primal, p[i], change, first[i])
            field, below = slopes[1, case, row], bends[2, case, next_row]
            _forward(xx, first)
            for i in range(columns):
                change = below[i] - shear[i]
                field[i], v[i] = formulas.slope_step(field[i], primal, q[i], first[i], change)

            here, below = image[case, row], image[case, next_row]
            _forward(here, first)
            for i in range(columns):
                by_down, by_right = dual * (below[i] - here[i] - u[i]), dual * (first[i] - v[i])
                p[i], q[i] = formulas.edge_duals(p[i], q[i], by_down, by_right)

            _backward(u, first)
            _backward(v, second)
            if row == rows - 1:
                u = v = nothing
            for i in range(columns):
                first[i] += v[i] - v_above[i]
            for i in range(columns):
                yy[i], xx[i], shear[i] = formulas.bend_duals(
                    yy[i], xx[i], shear[i],
                    dual * (u[i] - u_above[i]), dual * second[i], dual * first[i], radius,
                )  # fmt: skip
            u_above, v_above = u, v


@bare_kernel
def pairs_slope(duals: NDArray, slope: NDArray) -> None:
    rows, columns = slope.shape[1:]
    for case in range(len(slope)):
        for row in range(rows):
            result = slope[case, row]
            for i in range(columns):
                result[i] = 0
            for pair, (down, right) in enumerate(NEIGHBOURS):
                own = duals[pair, case, row]
                for i in range(columns):
                    result[i] += own[i]
                if row + down < rows:
                    theirs = duals[pair, case, row + down, max(right, 0) :]
                    mine = result[max(-right, 0) :]
                    for i in range(columns - abs(right)):
                        mine[i] -= theirs[i]


@bare_kernel
def pairs_step(duals: NDArray, image: NDArray, sigma: NDArray, p: float, knees: NDArray) -> None:
    (rows, columns), p = image.shape[1:], image.dtype.type(p)
    for case in range(len(image)):
        step, knee = sigma[case], knees[case]
        for row in range(rows):
            for pair, (down, right) in enumerate(NEIGHBOURS):
                if row < down:
                    continue
                here, dual = (
                    image[case, row, max(right, 0) :],
                    duals[pair, case, row, max(right, 0) :],
                )
                there, is_diagonal = image[case, row - down, max(-right, 0) :], down * right != 0
                for i in range(columns - abs(right)):
                    difference = here[i] - there[i]
                    dual[i] = formulas.pair_dual(dual[i], difference, step, is_diagonal, p, knee)


@_for_kernels
def _forward(line: NDArray, differences: NDArray) -> None:
    for i in range(len(line) - 1):
        differences[i] = line[i + 1] - line[i]
    differences[-1] = 0


@_for_kernels
def _backward(line: NDArray, differences: NDArray) -> None:
    """Minus the transpose of `_forward`."""
    for i in range(len(line) - 1):
        differences[i + 1] = line[i + 1] - line[i]
    differences[0] = line[0]
    differences[-1] = -line[-2] if len(line) > 1 else 0


def shaped_like(model: NDArray, image: NDArray) -> NDArray:
    """`image` as a kernel takes it beside `model`."""
    return checked(model, image.astype(model.dtype, copy=False))[1]


def for_each_case(values: Any, batch: NDArray) -> NDArray:
    """A number, or an array that broadcasts against the batch, as a kernel takes it."""
    return np.full(len(batch), np.ravel(values), batch.dtype)


def load_kernels() -> None:
    fields, one = np.zeros((4, 1, 2, 2), np.float32), np.ones(1, np.float32)
    image = fields[0]
    image_step(image, 1.0, one, image, image, image, image)
    variation_slope(image, image, image)
    variation_step(image, image, image, one, image[0, 0])
    generalized_step(image, image, fields, fields, image, one, one, 1.0)
    pairs_slope(fields, image)
    pairs_step(fields, image, one, 1.0, one)
