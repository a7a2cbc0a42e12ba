"""Explicit vectors for numba, whose lanes hold the images of a batch, or neighbouring rays.

numba's automatic vectoriser finds neither, so these intrinsics say it in LLVM's own vector type,
and LLVM picks the machine's instructions. The number of lanes is the length of a tuple, which makes
it part of a kernel's signature: numba compiles and caches one variant for each width and precision
that is used.

After editing this file, delete numba's cache, which watches only the kernels' own files.
"""

import math
from functools import cache
from typing import Any

from llvmlite import binding, ir
from numba import config, extending, types
from numba.core import cgutils
from numba.extending import models, register_model

intrinsic: Any = extending.intrinsic  # its type hints count an argument that numba drops

_INDEX = ir.IntType(32)
_FUSED = ["contract"]
_PERMUTATIONS = {8: "llvm.x86.avx2.permps", 16: "llvm.x86.avx512.permvar.sf.512"}


@cache
def permuted_lanes() -> int:
    """The float32 lanes that the processor permutes in one instruction, or 0 if it has no such."""
    features = config.CPU_FEATURES  # type: ignore[attr-defined]
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    if "+avx512f" in features:
        return 16
    return 8 if "+avx2" in features else 0


class Vector(types.Type):
    def __init__(self, dtype: types.Number, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(name=f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def _address(context: Any, builder: Any, signature: Any, args: Any, vector: Vector) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    pointer = builder.bitcast(data, context.get_value_type(vector).as_pointer())
    return builder.gep(pointer, [args[1]], inbounds=True)


@intrinsic
def splat(_: Any, number: Any, array: Any, lanes: Any) -> Any:
    """`number` in every lane, in the type of `array`, which may also be a vector."""
    vector = Vector(array.dtype, len(lanes))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = context.cast(builder, args[0], signature.args[0], vector.dtype)
        empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
        first = builder.insert_element(empty, value, _INDEX(0))
        mask = ir.Constant(ir.VectorType(_INDEX, vector.count), [0] * vector.count)
        return builder.shuffle_vector(first, empty, mask)

    return vector(number, array, lanes), generate


@intrinsic
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """The `index`-th vector of a contiguous array. Bounds are not checked."""
    vector = Vector(array.dtype, len(lanes))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, vector), align=4)

    return vector(array, types.int64, lanes), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, vector), align=4)

    return types.void(array, types.int64, vector), generate


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.fadd(builder.fmul(args[0], args[1], flags=_FUSED), args[2], flags=_FUSED)

    return a(a, a, a), generate


@intrinsic
def subtract_product(_: Any, a: Any, b: Any, c: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.fsub(args[0], builder.fmul(args[1], args[2], flags=_FUSED), flags=_FUSED)

    return a(a, a, a), generate


@intrinsic
def where_less(_: Any, a: Any, b: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` in the lanes where a < b. Integers count as unsigned."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        are_floats = isinstance(a.dtype, types.Float)
        compare = builder.fcmp_ordered if are_floats else builder.icmp_unsigned
        return builder.select(compare("<", *args[:2]), *args[2:])

    return chosen(a, a, chosen, chosen), generate


def _binary(on_floats: str, on_integers: str) -> Any:
    @intrinsic
    def operation(_: Any, a: Any, b: Any) -> Any:
        instruction = on_floats if isinstance(a.dtype, types.Float) else on_integers
        return a(a, a), lambda _c, builder, _s, args: getattr(builder, instruction)(*args)

    return operation


add, subtract, multiply = (_binary(f"f{name}", name) for name in ("add", "sub", "mul"))
divide, shift_right, bit_and = _binary("fdiv", ""), _binary("", "lshr"), _binary("", "and_")


def _choice(comparison: str) -> Any:
    @intrinsic
    def choose(_: Any, a: Any, b: Any) -> Any:
        if not (isinstance(a, types.Integer) and isinstance(b, types.Integer)):
            return None

        def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            return builder.select(builder.icmp_signed(comparison, *args), *args)

        return types.int64(types.int64, types.int64), generate

    return choose


smaller, larger = _choice("<"), _choice(">")
"""Of two integers. For `min` and `max`, numba would compile a function for each pair of types."""


@intrinsic
def clip(_: Any, values: Any, low: Any, high: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        value, low, high = args
        value = builder.select(builder.fcmp_ordered(">", value, low), value, low)
        return builder.select(builder.fcmp_ordered("<", value, high), value, high)

    return values(values, values, values), generate


@intrinsic
def floor(_: Any, values: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        name = f"llvm.floor.v{values.count}f{values.dtype.bitwidth}"
        kind = ir.FunctionType(args[0].type, [args[0].type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return values(values), generate


def _conversion(instruction: str, dtype: types.Number) -> Any:
    @intrinsic
    def convert(_: Any, values: Any) -> Any:
        vector = Vector(dtype, values.count)

        def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(args[0], context.get_value_type(vector))

        return vector(values), generate

    return convert


to_float32, to_int32 = _conversion("sitofp", types.float32), _conversion("fptosi", types.int32)


def _value_address(context: Any, builder: Any, signature: Any, args: Any, kind: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]], inbounds=True), kind.as_pointer())


@intrinsic
def load_from(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """The vector that begins at the `index`-th value of a contiguous array."""
    vector = Vector(array.dtype, len(lanes))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(vector)
        return builder.load(_value_address(context, builder, signature, args, kind), align=4)

    return vector(array, types.int64, lanes), generate


@intrinsic
def permute(_: Any, values: Any, indices: Any) -> Any:
    """values[indices], modulo the number of lanes. On x86 it is one instruction."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if values.count <= permuted_lanes():
            kind = ir.FunctionType(args[0].type, [each.type for each in args])
            name = _PERMUTATIONS[values.count]
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)
        result = ir.Constant(args[0].type, ir.Undefined)
        indices = builder.and_(args[1], args[1].type([values.count - 1] * values.count))
        for lane in map(_INDEX, range(values.count)):
            value = builder.extract_element(args[0], builder.extract_element(indices, lane))
            result = builder.insert_element(result, value, lane)
        return result

    return values(values, indices), generate


@intrinsic
def load_pairs(_: Any, array: Any, indices: Any, first: Any) -> Any:
    """Two vectors: array[i] and array[i + 1], for the eight i of `indices` from `first` on.

    A pair of float32 is one load, where the processor's own gather would make two slow ones.
    """
    vector, word = Vector(types.float32, 8), ir.IntType(64)
    order = [0, 1, 4, 5, 2, 3, 6, 7]  # in which no value then has to change its half of a vector

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        table = context.make_array(signature.args[1])(context, builder, args[1]).data
        words = ir.Constant(ir.VectorType(word, 8), ir.Undefined)
        for lane, place in enumerate(order):
            index = builder.load(builder.gep(table, [builder.add(args[2], word(lane))]))
            at = _value_address(context, builder, signature, (args[0], index), word)
            words = builder.insert_element(words, builder.load(at, align=4), _INDEX(place))
        both = builder.bitcast(words, ir.VectorType(ir.FloatType(), 16))
        masks = [ir.VectorType(_INDEX, 8)([2 * place + i for place in order]) for i in (0, 1)]
        halves = [builder.shuffle_vector(both, both, mask) for mask in masks]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(vector, 2)(array, indices, types.int64), generate


def _on_the_stack(lengths: tuple, dtype: Any) -> Any:
    if not all(isinstance(length, types.IntegerLiteral) for length in lengths):
        return None
    kind = types.Array(dtype.dtype, len(lengths), "C")
    shape = [length.literal_value for length in lengths]

    def generate(context: Any, builder: Any, _signature: Any, _args: Any) -> Any:
        element, array = (
            context.get_data_type(kind.dtype),
            context.make_array(kind)(context, builder),
        )
        data, size = (
            cgutils.alloca_once(builder, element, math.prod(shape)),
            context.get_abi_sizeof(element),
        )
        data.align = 64
        strides = [size * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        context.populate_array(
            array,
            data=data,
            shape=[cgutils.intp_t(length) for length in shape],
            strides=[cgutils.intp_t(stride) for stride in strides],
            itemsize=size,
            meminfo=None,
        )
        return array._getvalue()

    return kind(*lengths, dtype), generate


@intrinsic(prefer_literal=True)
def local(_: Any, length: Any, dtype: Any) -> Any:
    """An aligned array on the stack, of a constant length. It must not leave its kernel.

    For `np.empty`, numba would compile further functions.
    """
    return _on_the_stack((length,), dtype)


@intrinsic(prefer_literal=True)
def local_table(_: Any, rows: Any, columns: Any, dtype: Any) -> Any:
    return _on_the_stack((rows, columns), dtype)
