"""Eight numbers handled as one, in CPU kernels. LLVM maps them to the vector registers that the CPU has.

Numba's own vectoriser leaves short loops and running sums scalar, and those are most of a small node's work.
Lanes support ``+ - * / & | ^ >>`` and comparisons, with each other or with one number of their type.
A product may be fused into a sum, so real arithmetic in lanes is for estimates only.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from gputree.kernels.jit.numba_internals import check_index

WIDTH = 8


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), WIDTH))


REALS, INTEGERS, FLAGS = Lanes(numba.float64), Lanes(numba.int64), Lanes(numba.boolean)
_PAIR, _PAIR_LANES = ir.VectorType(ir.IntType(64), 2), Lanes(numba.int16)  # the same 128 bits


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), picks))


def _splat(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    empty = ir.Constant(ir.VectorType(value.type, WIDTH), None)
    one = builder.insert_element(empty, value, ir.IntType(32)(0))
    return _shuffle(builder, one, one, [0] * WIDTH)


def _operator(function: Any, emit: Callable[..., Any], result: Lanes | None = None) -> None:
    """``emit(builder, dtype, left, right)`` gets two vectors."""

    def result_type(left: Any, right: Any) -> Lanes | None:
        lanes = left if isinstance(left, Lanes) else right
        kinds = {types.unliteral(left), types.unliteral(right)}
        fits = isinstance(lanes, Lanes) and kinds <= {lanes, lanes.dtype}
        return (result or lanes) if fits else None

    def lower(_: Any, builder: Any, signature: Any, args: Any) -> Any:
        dtype = next(kind.dtype for kind in signature.args if isinstance(kind, Lanes))
        return emit(builder, dtype, *(_splat(builder, arg) for arg in args))

    type_callable(function)(lambda _: result_type)
    for pair in [(Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)]:
        lower_builtin(function, *pair)(lower)


def _arithmetic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, *args: Any) -> Any:
        if dtype == numba.float64:
            return getattr(builder, "f" + name)(*args, flags=["contract"])
        return getattr(builder, name)(*args)

    return emit


def _shift(builder: Any, dtype: Any, *args: Any) -> Any:
    return (builder.ashr if dtype.signed else builder.lshr)(*args)


def _comparison(sign: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, *args: Any) -> Any:
        if dtype == numba.float64:
            return builder.fcmp_ordered(sign, *args)
        return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(sign, *args)

    return emit


def larger(left: Any, right: Any) -> Any:
    """The larger in each lane; ``right`` if either is NaN."""


def smaller(left: Any, right: Any) -> Any:
    """The smaller in each lane; ``right`` if either is NaN."""


for _name in ("add", "sub", "mul"):
    for _function in (getattr(operator, _name), getattr(operator, "i" + _name)):
        _operator(_function, _arithmetic(_name))
for _name, _instruction in [("truediv", "div"), ("and_", "and_"), ("or_", "or_"), ("xor", "xor")]:
    _operator(getattr(operator, _name), _arithmetic(_instruction))
_operator(operator.rshift, _shift)
for _name, _sign in [("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("eq", "==")]:
    _operator(getattr(operator, _name), _comparison(_sign), FLAGS)
_operator(larger, lambda builder, kind, *args: builder.select(_comparison(">")(builder, kind, *args), *args))
_operator(smaller, lambda builder, kind, *args: builder.select(_comparison("<")(builder, kind, *args), *args))


def _address(context: Any, builder: Any, signature: Any, args: Any, width: int = WIDTH) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    at = context.cast(builder, args[1], signature.args[1], numba.int64)
    if context.enable_boundscheck:
        for end in (at, builder.add(at, at.type(width - 1))):
            check_index(context, builder, end, array.nitems)
    vector = context.get_value_type(Lanes(signature.args[0].dtype))
    return builder.bitcast(builder.gep(array.data, [at]), vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """``array[at : at + WIDTH]`` of a flat, contiguous array."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=1)

    return Lanes(array.dtype)(array, at), emit


@intrinsic
def store(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args), align=1)

    return numba.none(array, at, Lanes(array.dtype)), emit


def _pair_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.bitcast(_address(context, builder, signature, args, 2), _PAIR.as_pointer())


@intrinsic
def load_pair(_: Any, words: Any, at: Any) -> Any:
    """Two neighbouring int64 words, as lanes that only ``add_pair`` takes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pair = builder.load(_pair_address(context, builder, signature, args), align=8)
        return builder.bitcast(pair, context.get_value_type(_PAIR_LANES))

    return _PAIR_LANES(words, at), emit


@intrinsic
def add_pair(_: Any, words: Any, at: Any, pair: Any) -> Any:
    """Add to two neighbouring words with one load and one store."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _pair_address(context, builder, signature, args)
        builder.store(
            builder.add(builder.load(address, align=8), builder.bitcast(args[2], _PAIR)), address, align=8
        )

    return numba.none(words, at, _PAIR_LANES), emit


@intrinsic
def add_triple(_: Any, words: Any, at: Any, first: Any, second: Any, third: Any) -> Any:
    """The same for the first three of four words."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        amounts = ir.Constant(ir.VectorType(ir.IntType(64), 4), None)
        for lane, amount in enumerate(args[2:]):
            amounts = builder.insert_element(amounts, amount, ir.IntType(32)(lane))
        address = builder.bitcast(_address(context, builder, signature, args, 4), amounts.type.as_pointer())
        builder.store(builder.add(builder.load(address, align=8), amounts), address, align=8)

    return numba.none(words, at, numba.int64, numba.int64, numba.int64), emit


@intrinsic
def with_lane(_: Any, lanes: Any, lane: Any, number: Any) -> Any:
    """``lanes`` with one replaced. Eight of these are quicker than many CPUs' own gather instruction."""
    signature = lanes(lanes, numba.int64, lanes.dtype)
    return signature, lambda _, builder, __, args: builder.insert_element(args[0], args[2], args[1])


@intrinsic
def lane_of(_: Any, lanes: Any, lane: Any) -> Any:
    return lanes.dtype(lanes, numba.int64), lambda _, builder, __, args: builder.extract_element(*args)


@intrinsic
def as_word(_: Any, octets: Any) -> Any:
    """Lanes of bytes as one unsigned number, with the first lowest."""
    signature = numba.uint64(Lanes(numba.uint8))
    return signature, lambda _, builder, __, args: builder.bitcast(*args, ir.IntType(64))


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start fetching ``array[at]`` into the cache."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        options = [ir.IntType(32)(option) for option in (0, 3, 1)]  # to read, keep close, and as data
        arguments = [builder.bitcast(address, ir.IntType(8).as_pointer()), *options]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind), arguments)

    return numba.none(array, at), emit


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """The number in every lane."""
    number = types.unliteral(number)
    return Lanes(number)(number), lambda _, builder, __, args: _splat(builder, args[0])


@intrinsic
def reals(_: Any, lanes: Any) -> Any:
    """Narrower floats, or integers that are not negative, as float64. AVX2 converts signed ones singly."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        convert = builder.uitofp if lanes == INTEGERS else builder.fpext
        return convert(args[0], ir.VectorType(ir.DoubleType(), WIDTH))

    return REALS(lanes), emit


@intrinsic
def small_reals(_: Any, lanes: Any) -> Any:
    """The same for integers below 2**52, for which AVX2 then needs a third of the instructions."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        offset = _splat(builder, ir.DoubleType()(2.0**52))
        shifted = builder.or_(args[0], builder.bitcast(offset, args[0].type))
        return builder.fsub(builder.bitcast(shifted, offset.type), offset)

    return REALS(INTEGERS), emit


@intrinsic
def pick(_: Any, flags: Any, chosen: Any, other: Any) -> Any:
    """``chosen`` in the flagged lanes and ``other`` in the rest. ``other`` may be one number."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.select(args[0], args[1], _splat(builder, args[2]))

    return chosen(FLAGS, chosen, other if other == chosen else chosen.dtype), emit


@intrinsic
def bits(_: Any, flags: Any) -> Any:
    """An integer with bit i set if lane i is."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(WIDTH)), ir.IntType(64))

    return numba.int64(FLAGS), emit


@intrinsic
def lowest_bit(_: Any, number: Any) -> Any:
    return numba.int64(numba.int64), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(1))


@intrinsic
def delayed(_: Any, earlier: Any, lanes: Any) -> Any:
    """Each lane's predecessor: the last of ``earlier``, then all of ``lanes`` but the last."""
    picks = list(range(WIDTH - 1, 2 * WIDTH - 1))
    return lanes(lanes, lanes), lambda _, builder, __, args: _shuffle(builder, args[0], args[1], picks)


@intrinsic
def running_sum(_: Any, earlier: Any, integers: Any) -> Any:
    """The prefix sums, carrying on from the last lane of ``earlier``."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        carried, sums = args
        for step in (1, 2, 4):
            picks = list(range(WIDTH - step, 2 * WIDTH - step))
            sums = builder.add(sums, _shuffle(builder, ir.Constant(sums.type, None), sums, picks))
        return builder.add(sums, _shuffle(builder, carried, carried, [WIDTH - 1] * WIDTH))

    return INTEGERS(INTEGERS, INTEGERS), emit


@intrinsic
def highest(_: Any, lanes: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        (top,) = args
        for step in (4, 2, 1):
            other = _shuffle(builder, top, top, [lane ^ step for lane in range(WIDTH)])
            top = builder.select(builder.fcmp_ordered(">", top, other), top, other)
        return builder.extract_element(top, ir.IntType(32)(0))

    return numba.float64(REALS), emit
