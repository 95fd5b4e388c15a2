"""A numba type for eight floats, so that one instruction works on eight rows of a batch.

numba turns only long loops into vector instructions, and a graph's arc would be a loop of eight.
LLVM lowers these vectors to whatever the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # numba's own annotation has callers pass `typing` too

LANES = 8


class _Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        super().__init__(f"lanes of {dtype}")
        self.dtype = dtype


@register_model(_Lanes)
def _as_vector(manager: Any, kind: _Lanes) -> Any:
    vector = ir.VectorType(manager[kind.dtype].get_value_type(), LANES)
    return models.PrimitiveModel(manager, kind, vector)


def _address(context: Any, builder: Any, kind: Any, array: Any, row: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    vector = context.get_value_type(_Lanes(kind.dtype))
    return builder.gep(builder.bitcast(data, vector.as_pointer()), [row])


@intrinsic
def load(typing: Any, array: Any, row: Any) -> Any:
    """Read `array[row]` from a contiguous `[rows, LANES]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4)

    return _Lanes(array.dtype)(array.copy(layout="C"), types.intp), generate


@intrinsic
def store(typing: Any, array: Any, row: Any, value: Any) -> Any:
    """Set `array[row] = value`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=4)

    return types.none(array.copy(layout="C"), types.intp, _Lanes(array.dtype)), generate


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    """Put a float32 or a float64 in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        empty = context.get_value_type(signature.return_type)(ir.Undefined)
        first = builder.insert_element(empty, values[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _Lanes(number)(number), generate


def _define(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return getattr(builder, instruction)(*values, flags=["contract"])

        return left(left, left), generate  # both operands and the result have one type

    @overload(operation)
    def on_lanes(left, right):  # type: ignore[no-untyped-def]  # numba compares the signatures
        return (lambda left, right: apply(left, right)) if isinstance(left, _Lanes) else None


_define(operator.add, "fadd")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
