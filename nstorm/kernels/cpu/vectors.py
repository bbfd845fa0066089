"""A Numba type for SIMD vectors of ``LANES`` float32 values, the width of a CPU register.

``load`` and ``store`` take an offset into a contiguous array's memory and check no bounds.
"""

import operator
from typing import Any

import torch
from llvmlite import ir
from numba import extending, types
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANES)
intrinsic: Any = extending.intrinsic


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("nstorm_vector")
register_model(_VectorType)(
    lambda manager, value_type: models.PrimitiveModel(manager, value_type, _LLVM_VECTOR)
)


def _emit_data_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    if isinstance(signature.args[0], types.CPointer):
        return values[0]
    return context.make_array(signature.args[0])(context, builder, values[0]).data


def _emit_vector_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = _emit_data_pointer(context, builder, signature, values)
    return builder.bitcast(builder.gep(data, [values[1]], inbounds=True), _LLVM_VECTOR.as_pointer())


def _emit_broadcast(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    if value_type == _VECTOR:
        return value
    number = context.cast(builder, value, value_type, types.float32)
    first = builder.insert_element(_LLVM_VECTOR(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


@intrinsic
def get_data_pointer(_: Any, array: Any) -> Any:
    """Return a pointer to the data of ``array``, whose type is the same for any ``ndim``."""
    return types.CPointer(types.float32)(array), _emit_data_pointer


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Return the vector that starts at ``offset`` in ``array``."""
    return _VECTOR(array, types.intp), lambda *call: call[1].load(
        _emit_vector_address(*call), align=4
    )


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write the vector ``value`` at ``offset`` in ``array``."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _emit_vector_address(context, builder, signature, values), align=4)

    return types.void(array, types.intp, _VECTOR), emit


@intrinsic
def load_broadcast(_: Any, array: Any, offset: Any) -> Any:
    """Return a vector with the element at ``offset`` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _emit_vector_address(context, builder, signature, values)
        number = builder.load(builder.bitcast(address, ir.FloatType().as_pointer()))
        return _emit_broadcast(context, builder, number, types.float32)

    return _VECTOR(array, types.intp), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Prefetch the cache line of the element at ``offset`` into the L2 cache."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _emit_vector_address(context, builder, signature, values)
        options = [ir.IntType(32)(option) for option in (0, 2, 1)]  # read, L2, data cache
        value_type = ir.FunctionType(ir.VoidType(), [address.type, *(o.type for o in options)])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=value_type)
        builder.call(function, [address, *options])

    return types.void(array, types.intp), emit


@intrinsic
def zero_vector(_: Any) -> Any:
    """Return a vector of zeros."""
    return _VECTOR(), lambda *call: _LLVM_VECTOR(None)


@intrinsic
def where_positive(_: Any, condition: Any, value: Any) -> Any:
    """Return ``value``, with 0 where ``condition`` ≤ 0. NaN propagates, as in torch's ReLU."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        is_positive = builder.fcmp_unordered(">", values[0], _LLVM_VECTOR(None))
        return builder.select(is_positive, values[1], _LLVM_VECTOR(None))

    return _VECTOR(_VECTOR, _VECTOR), emit


def _register_operator(operation: Any, instruction: str) -> None:
    @type_callable(operation)
    def infer_result_type(_: Any) -> Any:
        return lambda left, right: _VECTOR if right == _VECTOR else None

    @lower_builtin(operation, types.Number, _VectorType)
    @lower_builtin(operation, _VectorType, _VectorType)
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left = _emit_broadcast(context, builder, values[0], signature.args[0])
        return getattr(builder, instruction)(left, values[1], flags=("contract",))


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")
