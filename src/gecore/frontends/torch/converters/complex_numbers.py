"""Complex tensors, as their two parts: enough for rotary embeddings and Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gecore.errors import GeError
from gecore.frontends.torch.converters.elementwise import angle_of, hypotenuse
from gecore.frontends.torch.converters.operands import Scalar, as_tensor
from gecore.frontends.torch.registry import COMPLEX_CONVERTERS, CONVERTERS, F, converts
from gecore.frontends.torch.tensors import Complex
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim
from gecore.ops import primitives as p
from gecore.ops.arrays import broadcast_to, full, pick, with_axes
from gecore.ops.known import tensor_of
from gecore.ops.onnx.fourier import DFT
from gecore.ops.products import matmul

Number = Complex | complex | Scalar

# Each of these is linear in the arguments at these places, so its converter serves the two parts in turn.
_LINEAR = {
    (): "empty empty_permuted empty_strided zeros",
    (0,): """
        _to_copy _unsafe_index _unsafe_view alias cat clone cumsum detach diagonal.default expand flip gather
        index.Tensor index_select lift_fresh_copy mean neg permute repeat reshape scalar_tensor select.int slice.Tensor
        squeeze stack sum t transpose.int unfold unsqueeze view.default
    """,
    (0, 1): "copy fill full_like select_scatter slice_scatter",
    (0, 2): "constant_pad_nd index_put masked_fill",
    (1,): "full",
    (1, 2): "where.self",
}


def _on_complex(names: str) -> Callable[[F], F]:
    return converts(" ".join(f"aten.{name}" for name in names.split()), COMPLEX_CONVERTERS)


def _parts(x: Number, dtype: DType) -> Complex:
    if isinstance(x, Complex | complex):
        return Complex(as_tensor(x.real, dtype), as_tensor(x.imag, dtype))
    real = as_tensor(x, dtype)
    return Complex(real, full(real.shape, 0, dtype))


def _by_parts(
    name: str, linear: Sequence[int], *args: Any, dtype: DType, meta_inputs: Any, meta_outputs: Any, **kwargs: Any
) -> Complex:
    if not meta_outputs.is_complex():
        raise GeError("it discards an imaginary part")
    converter = CONVERTERS[f"aten.{name}"]
    facts = {"dtype": dtype, "meta_inputs": meta_inputs}
    kwargs |= {key: fact for key, fact in facts.items() if key in converter.parameters}

    def part(x: Any, which: int) -> Any:
        return [part(each, which) for each in x] if isinstance(x, list) else _parts(x, dtype)[which]

    def result(which: int) -> Any:
        return converter([part(x, which) if place in linear else x for place, x in enumerate(args)], kwargs)

    return Complex(result(0), result(1))


for _places, _names in _LINEAR.items():
    for _name in _names.split():
        _on_complex(_name)(partial(_by_parts, _name, _places))

_on_complex("view_as_complex")(Complex.from_pairs)
_on_complex("view_as_real")(Complex.pairs)
_on_complex("_conj _conj_physical conj_physical")(lambda z: Complex(z.real, -z.imag))
_on_complex("abs")(lambda z: hypotenuse(*z))
_on_complex("angle")(lambda z: angle_of(z.imag, z.real))
_on_complex("sym_size.int")(lambda z, dim: z.real.shape[dim])
_on_complex("_assert_tensor_metadata")(lambda *args, **kwargs: None)


@_on_complex("complex")
def _complex(real: Value, imag: Value) -> Complex:
    shape = p.common_shape(real.shape, imag.shape)
    return Complex(broadcast_to(real, shape), broadcast_to(imag, shape))


@_on_complex("polar")
def _polar(size: Value, angle: Value) -> Complex:
    return Complex(size * p.cos(angle), size * p.sin(angle))


@_on_complex("exp")
def _exp(z: Complex) -> Complex:
    return _polar(p.exp(z.real), z.imag)


def _product(multiply: Callable[[Value, Value], Value], a: Number, b: Number, *, dtype: DType) -> Complex:
    x, y = _parts(a, dtype), _parts(b, dtype)
    if not isinstance(b, Complex | complex):
        return Complex(multiply(x.real, y.real), multiply(x.imag, y.real))
    real = multiply(x.real, y.real) - multiply(x.imag, y.imag)
    return Complex(real, multiply(x.real, y.imag) + multiply(x.imag, y.real))


_on_complex("mul")(partial(_product, p.mul))
_on_complex("mm bmm")(partial(_product, matmul))


@_on_complex("div.Tensor div.Scalar")
def _divide(a: Number, b: Number, *, dtype: DType) -> Complex:
    x, y = _parts(a, dtype), _parts(b, dtype)
    if not isinstance(b, Complex | complex):
        return Complex(x.real / y.real, x.imag / y.real)
    size = hypotenuse(*y)  # dividing by it twice cannot overflow where its square would
    real, imag = _product(p.mul, x, Complex(y.real / size, -y.imag / size), dtype=dtype)
    return Complex(real / size, imag / size)


def _sum(combine: Callable[[Value, Value], Value], a: Number, b: Number, *, alpha: Number, dtype: DType) -> Complex:
    return Complex(*map(combine, _parts(a, dtype), _product(p.mul, b, alpha, dtype=dtype)))


_on_complex("add.Tensor")(partial(_sum, p.add))
_on_complex("sub.Tensor")(partial(_sum, p.sub))


def _transform(x: Value, axis: int, length: Dim, normalisation: int, *, forward: bool, onesided: bool = False) -> Value:
    """Along one axis of pairs. The sums are divided by the length to the power `normalisation / 2`."""
    y = DFT(x, tensor_of([length]), tensor_of([axis]), inverse=not forward, onesided=onesided)
    power = (0 if forward else 1) - normalisation / 2  # the inverse has divided by the length
    return y * p.pow_(as_tensor(length, y.dtype), power) if power else y


@_on_complex("_fft_c2c")
def _complex_to_complex(z: Complex, axes: Sequence[int], normalisation: int, forward: bool) -> Complex:
    pairs = z.pairs()
    for axis in axes:
        pairs = _transform(pairs, axis, pairs.shape[axis], normalisation, forward=forward)
    return Complex.from_pairs(pairs)


@_on_complex("_fft_r2c")
def _real_to_complex(x: Value, axes: Sequence[int], normalisation: int, onesided: bool) -> Complex:
    *others, last = axes
    pairs = _transform(with_axes(x, [x.rank]), last, x.shape[last], normalisation, forward=True, onesided=onesided)
    return _complex_to_complex(Complex.from_pairs(pairs), others, normalisation, True)


@_on_complex("_fft_c2r")
def _complex_to_real(z: Complex, axes: Sequence[int], normalisation: int, length: Dim) -> Value:
    *others, last = axes
    pairs = _complex_to_complex(z, others, normalisation, False).pairs()
    return pick(_transform(pairs, last, length, normalisation, forward=False, onesided=True), -1, 0)
