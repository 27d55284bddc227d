// DLPack tensors as NumPy arrays. NumPy's own `from_dlpack` refuses bfloat16 and float8.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

namespace {

namespace nb = nanobind;

template <typename... Access>
nb::object view_bits(nb::handle exporter) {
    nb::ndarray<nb::device::cpu, Access...> tensor;
    if (!nb::try_cast(exporter, tensor, false)) return nb::none();
    nb::dlpack::dtype type = tensor.dtype(), bits{static_cast<uint8_t>(nb::dlpack::dtype_code::UInt), type.bits, 1};
    bool is_plain = type.lanes == 1 && (type.bits == 8 || type.bits == 16 || type.bits == 32 || type.bits == 64);
    if (!is_plain) return nb::make_tuple(nb::none(), type.code, type.bits);
    nb::capsule owner(new auto(tensor), [](void *held) noexcept { delete static_cast<decltype(tensor) *>(held); });
    auto *shape = reinterpret_cast<const size_t *>(tensor.shape_ptr());
    nb::ndarray<nb::numpy, Access...> view(tensor.data(), tensor.ndim(), shape, owner, tensor.stride_ptr(), bits);
    return nb::make_tuple(view, type.code, type.bits);
}

// A view of the elements as unsigned integers, DLPack's code of their type, and their bits. None if it has no view.
nb::object view_dlpack(nb::handle exporter, bool writable) {
    return writable ? view_bits<>(exporter) : view_bits<nb::ro>(exporter);
}

} // namespace
