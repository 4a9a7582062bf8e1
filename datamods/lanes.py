"""Vectors for kernels whose loops LLVM cannot vectorise by itself, as where RGB pixels are interleaved.

They are LLVM's own, which it maps onto whatever registers a processor has. Operators work lane by lane, with
another such vector or with a number on the right. Arrays are flat.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from datamods.jit import intrinsic

_WORD = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, element: Any, count: int) -> None:
        self.element, self.count = element, count
        super().__init__(f"{element}x{count}")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.element).get_value_type(), kind.count))


def address(context: Any, builder: Any, kind: Any, place: Sequence[Any], count: Any, pointee: Any) -> Any:
    """Points to `count` elements at a `place`, which is an array and an index. NUMBA_BOUNDSCHECK checks them too."""
    parts, index = context.make_array(kind)(context, builder, place[0]), place[1]
    if context.enable_boundscheck:
        for edge in (index, builder.add(index, count)):
            cgutils.do_boundscheck(context, builder, edge, builder.add(parts.nitems, index.type(1)))
    return builder.bitcast(builder.gep(parts.data, [index]), pointee.as_pointer())


@intrinsic
def holds_bytes(_: Any, values: Any) -> Any:
    """Is a constant, unlike `itemsize`, so that no code is made for the other case."""
    answer = values.dtype == types.uint8
    return types.boolean(values), lambda context, *_: context.get_constant(types.boolean, answer)


def _loading(kind: Lanes) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        count, vector = arguments[1].type(kind.count), context.get_value_type(kind)
        return builder.load(address(context, builder, signature.args[0], arguments, count, vector), align=1)

    return generate


@intrinsic
def load(_: Any, values: Any, start: Any, count: Any) -> Any:
    """Returns `count` elements, which is a constant, from `values[start]` on."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = Lanes(values.dtype, count.literal_value)
    return kind(values, types.intp, count), _loading(kind)


@intrinsic
def load_like(_: Any, values: Any, start: Any, other: Any) -> Any:
    """As `load`, for as many lanes as another vector has."""
    kind = Lanes(values.dtype, other.count)
    return kind(values, types.intp, other), _loading(kind)


def _repeated(builder: Any, value: Any, count: int) -> Any:
    lanes = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, _WORD(0))
    return builder.shuffle_vector(lanes, lanes, _numbers([0] * count))


@intrinsic
def filled(_: Any, value: Any, count: Any) -> Any:
    """Returns a constant `count` of float32 lanes."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _repeated(builder, arguments[0], count.literal_value)

    return Lanes(types.float32, count.literal_value)(types.float32, count), generate


def _storing(streamed: bool) -> Any:
    def write(_: Any, out: Any, place: Any, lanes: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            target = address(context, builder, out, arguments, arguments[1].type(lanes.count), arguments[2].type)
            stored = builder.store(arguments[2], target, align=16 if streamed else 1)
            if streamed:
                stored.set_metadata("nontemporal", builder.module.add_metadata([_WORD(1)]))

        return (types.none(out, types.intp, lanes), generate) if out.dtype == lanes.element else None

    return intrinsic(write)


store = _storing(streamed=False)
store_past_caches = _storing(streamed=True)  # At an address that 16 divides. See `kernels.memory`.


@intrinsic
def cast(_: Any, lanes: Any, element: Any) -> Any:
    """Converts each lane. Floats are truncated, and must fit."""
    old, kind = lanes.element, Lanes(new := element.dtype, lanes.count)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if old == new or (old.bitwidth == new.bitwidth and types.float32 not in (old, new)):
            return arguments[0]
        if types.float32 in (old, new):
            step = builder.fptosi if old == types.float32 else builder.sitofp if old.signed else builder.uitofp
        else:
            step = builder.trunc if new.bitwidth < old.bitwidth else builder.sext if old.signed else builder.zext
        return step(arguments[0], context.get_value_type(kind))

    return kind(lanes, element), generate


@intrinsic
def reinterpret(_: Any, lanes: Any, element: Any) -> Any:
    """Reads the same bits as lanes of another type."""
    kind = Lanes(element.dtype, lanes.count * lanes.element.bitwidth // element.dtype.bitwidth)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(kind))

    return kind(lanes, element), generate


@intrinsic
def gather(_: Any, values: Any, places: Any, start: Any, count: Any, element: Any) -> Any:
    """Reads an `element` at each of `count` int32 `places` from `start` on. It may be wider than those of `values`."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = Lanes(element.dtype, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes, index = context.get_value_type(kind)(ir.Undefined), arguments[2].type
        width = index(kind.element.bitwidth // values.dtype.bitwidth)
        for lane in range(kind.count):
            number = arguments[1], builder.add(arguments[2], index(lane))
            place = builder.zext(builder.load(address(context, builder, places, number, index(1), _WORD)), index)
            origin = address(context, builder, values, (arguments[0], place), width, lanes.type.element)
            lanes = builder.insert_element(lanes, builder.load(origin, align=1), _WORD(lane))
        return lanes

    return kind(values, places, types.intp, count, element), generate


def _numbers(order: Iterable[int]) -> Any:
    return ir.VectorType(_WORD, len(order := list(order)))(order)


def shuffle(order: Iterable[int]) -> Any:
    """Makes a helper that returns these lanes of two vectors, which are numbered end to end."""
    numbers = _numbers(order)

    def pick(_: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.shuffle_vector(*arguments, numbers)

        return Lanes(first.element, numbers.type.count)(first, first), generate

    return intrinsic(pick)


def _of_floats(name: str) -> Any:
    def apply(_: Any, lanes: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            kind = ir.FunctionType(arguments[0].type, [arguments[0].type])
            function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{lanes.count}f32")
            return builder.call(function, arguments)

        return lanes(lanes), generate

    return intrinsic(apply)


floor, absolute = map(_of_floats, ("floor", "fabs"))


def _lane_by_lane(function: Callable[..., Any], instruction: Callable[[Any, Any, Any, Any], Any]) -> None:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (kind, other), (left, right) = signature.args, arguments
        if other != kind:
            right = _repeated(builder, context.cast(builder, right, other, kind.element), kind.count)
        return instruction(builder, kind.element, left, right)

    def typer(left: Any, right: Any) -> Any:
        return left if isinstance(left, Lanes) and (right == left or isinstance(right, types.Number)) else None

    type_callable(function)(lambda _: typer)
    lower_builtin(function, Lanes, types.Any)(generate)


def _arithmetic(name: str) -> Callable[[Any, Any, Any, Any], Any]:
    def instruction(builder: Any, element: Any, left: Any, right: Any) -> Any:
        if element == types.float32:
            return getattr(builder, f"f{name}")(left, right, flags=["contract"])
        return getattr(builder, "ashr" if name == "lshr" and element.signed else name)(left, right)

    return instruction


def _extreme(sign: str) -> Any:
    def chosen(left: Any, right: Any) -> Any:
        raise NotImplementedError("Only kernels can call this.")

    def instruction(builder: Any, element: Any, left: Any, right: Any) -> Any:
        compare = builder.fcmp_ordered if element == types.float32 else builder.icmp_signed
        return builder.select(compare(sign, right, left), right, left)  # NaN on the left stays.

    _lane_by_lane(chosen, instruction)
    return chosen


type_callable(len)(lambda _: lambda lanes: types.intp if isinstance(lanes, Lanes) else None)
lower_builtin(len, Lanes)(lambda context, _, signature, __: context.get_constant(types.intp, signature.args[0].count))
type_callable(operator.getitem)(lambda _: lambda lanes, lane: lanes.element if isinstance(lanes, Lanes) else None)
lower_builtin(operator.getitem, Lanes, types.Integer)(lambda _, builder, __, parts: builder.extract_element(*parts))

minimum, maximum = _extreme("<"), _extreme(">")

for _function, _name in {
    operator.add: "add",
    operator.sub: "sub",
    operator.mul: "mul",
    operator.rshift: "lshr",
    operator.lshift: "shl",
    operator.and_: "and_",
    operator.xor: "xor",
}.items():
    _lane_by_lane(_function, _arithmetic(_name))
