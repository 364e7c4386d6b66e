"""Integer vectors as Numba types, with arithmetic operators. The modules `int32` and `int16` build on them."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from feedline.imaging.simd.float32 import shuffled

_OPERATORS = {
    operator.add: "add",
    operator.sub: "sub",
    operator.mul: "mul",
    operator.lshift: "shl",
    operator.rshift: "ashr",
    operator.or_: "or_",
    operator.and_: "and_",
}


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, bits: int, count: int) -> None:
        super().__init__(name)
        self.bits, self.count = bits, count


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, registry: Any, kind: _VectorType) -> None:
        super().__init__(registry, kind, ir.VectorType(ir.IntType(kind.bits), kind.count))


def vector_type(name: str, vector: Any) -> Any:
    """The Numba type for an LLVM integer vector, with arithmetic operators."""
    return _VectorType(name, vector.element.width, vector.count)


def in_each_lane(builder: Any, number: Any, vector: Any) -> Any:
    single = builder.insert_element(ir.Constant(vector, None), builder.trunc(number, vector.element), ir.IntType(32)(0))
    return shuffled(builder, single, single, [0] * vector.count)


def address_of(builder: Any, pointer: Any, at: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [at]), kind.as_pointer())


def _define(function: Any, instruction: str) -> None:
    """Registers one operator with Numba, for `vector OP vector` and `vector OP number`."""
    type_callable(function)(lambda _: lambda a, b: a if isinstance(a, _VectorType) else None)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = args
        if signature.args[1] != signature.args[0]:
            right = in_each_lane(builder, context.cast(builder, right, signature.args[1], types.int64), left.type)
        return getattr(builder, instruction)(left, right)

    lower_builtin(function, _VectorType, types.Any)(emit)


register_model(_VectorType)(_VectorModel)
for _function, _instruction in _OPERATORS.items():
    _define(_function, _instruction)
