"""Arithmetic in float32 for CPU kernels, which lets their loops compile to vector instructions.

After editing this file, delete numba's cache, which watches only the kernels' own files.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types

from ctkit.projector.cpu.jit import inlined

intrinsic: Any = extending.intrinsic  # its type hints count an argument that numba drops

LOG2_E = np.float32(1 / math.log(2))
_NEGLIGIBLE = np.float32(40)  # smaller weights than 2⁻⁴⁰ would breed slow denormal numbers
_ZERO, _HALF = np.float32(0), np.float32(0.5)
_C0, _C1, _C2, _C3, _C4, _C5 = (
    np.polynomial.Chebyshev.interpolate(lambda t: 2.0**-t, 5, (-0.5, 0.5))
    .convert(kind=np.polynomial.Polynomial)
    .coef.astype(np.float32)
)
_L0, _L1, _L2, _L3, _L4, _L5, _L6, _L7 = (
    np.polynomial.Chebyshev.interpolate(lambda t: np.log2(1.5 + t), 7, (-0.5, 0.5))
    .convert(kind=np.polynomial.Polynomial)
    .coef.astype(np.float32)
)
_MIDDLE, _FRACTION_BITS, _BITS_OF_ONE = np.float32(1.5), np.int32(2**23 - 1), np.int32(127 << 23)


@intrinsic
def _halved(_: Any, value: Any, times: Any) -> Any:
    """value / 2^times for a whole number of times, by lowering the exponent's bits."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = ir.IntType(32)
        exponent = builder.shl(builder.fptosi(args[1], bits), bits(23))
        return builder.bitcast(builder.sub(builder.bitcast(args[0], bits), exponent), args[0].type)

    return types.float32(types.float32, types.float32), generate


@intrinsic
def add_in_any_order(_: Any, total: Any, term: Any) -> Any:
    """A sum that the compiler may split among vector lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(*args, flags=["reassoc"])

    return types.float32(types.float32, types.float32), generate


@inlined
def two_to_the_minus(power: Any) -> Any:
    """To float32's precision. The C library's exp would keep the loop from vectorising."""
    bounded = power if power < _NEGLIGIBLE else _NEGLIGIBLE
    whole = np.floor(bounded + _HALF)
    t = bounded - whole
    value = _halved(_C0 + t * (_C1 + t * (_C2 + t * (_C3 + t * (_C4 + t * _C5)))), whole)
    return _ZERO if power >= _NEGLIGIBLE else value


@inlined
def logarithm_to_base_two(value: Any) -> Any:
    """Within 1e-6 beyond rounding. 0 gives -127."""
    bits = np.float32(value).view(np.int32)
    t = np.int32(bits & _FRACTION_BITS | _BITS_OF_ONE).view(np.float32) - _MIDDLE
    fraction = _L0 + t * (_L1 + t * (_L2 + t * (_L3 + t * (_L4 + t * (_L5 + t * (_L6 + t * _L7))))))
    return np.float32(np.int32((bits - _BITS_OF_ONE) >> 23)) + fraction
