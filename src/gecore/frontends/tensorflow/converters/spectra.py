"""Converters of Fourier transforms, and of the operators between complex numbers and their parts."""

from __future__ import annotations

from gecore.frontends.tensorflow.items import Complex
from gecore.frontends.tensorflow.registry import constant, converts
from gecore.ir.graph import Value
from gecore.ops.arithmetic import Add, Neg, Sqrt, Square
from gecore.ops.indexing import GatherV2
from gecore.ops.onnx.fourier import DFT
from gecore.ops.shapes import Expand, Shape, Squeeze, Unsqueeze
from gecore.ops.slicing import Pack
from gecore.ops.tensorflow.arithmetic import Atan2


@converts("Complex")
def _complex(real: Value, imag: Value) -> Complex:
    return Complex(Pack([Expand(real, Shape(imag)), Expand(imag, Shape(real))], axis=-1, N=2))


@converts("Real")
def _real(x: Complex) -> Value:
    return GatherV2(x.parts, constant(0), constant(-1))


@converts("Imag")
def _imag(x: Complex) -> Value:
    return GatherV2(x.parts, constant(1), constant(-1))


@converts("ComplexAbs")
def _abs(x: Complex) -> Value:
    return Sqrt(Add(Square(_real(x)), Square(_imag(x))))


@converts("Angle")
def _angle(x: Complex) -> Value:
    return Atan2(_imag(x), _real(x))


@converts("Conj")
def _conjugate(x: Complex) -> Complex:
    return _complex(_real(x), Neg(_imag(x)))


@converts("FFT", inverse=0)
@converts("IFFT", inverse=1)
def _fft(x: Complex, *, inverse: int) -> Complex:
    return Complex(DFT(x.parts, inverse=inverse))


@converts("RFFT")
def _rfft(x: Value, fft_length: Value) -> Complex:
    return Complex(DFT(Unsqueeze(x, axes=[-1]), fft_length, onesided=1))


@converts("IRFFT")
def _irfft(x: Complex, fft_length: Value) -> Value:
    return Squeeze(DFT(x.parts, fft_length, inverse=1, onesided=1), axis=[-1])
