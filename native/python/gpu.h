// What gecore.runtime.gpu needs of the driver and of DLPack. Addresses and streams cross as integers.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <vector>

extern "C" {
#include "cuda_driver.h"
}

namespace {

namespace nb = nanobind;

template <typename T = void *>
T as_pointer(uintptr_t number) {
    return reinterpret_cast<T>(number); // NOLINT(performance-no-int-to-ptr)
}

template <typename Work>
ge_status on_gpu(int gpu, ge_error *error, Work work) {
    ge_status status = ge_gpu_enter(gpu, error);
    if (status != GE_OK) return status;
    status = work();
    ge_gpu_leave();
    return status;
}

ge_status order_streams(CUstream first, CUstream then, ge_error *error) {
    CUevent event;
    CUresult result = ge_cuda.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
    if (result == CUDA_SUCCESS) {
        result = ge_cuda.cuEventRecord(event, first);
        if (result == CUDA_SUCCESS) result = ge_cuda.cuStreamWaitEvent(then, event, 0);
        ge_cuda.cuEventDestroy_v2(event);
    }
    return ge_cuda_check(result, "order one stream after another", error);
}

nb::tuple as_tuple(const int64_t *numbers, int64_t count) {
    nb::list items;
    for (int64_t i = 0; i < count; i++) items.append(numbers[i]);
    return nb::tuple(items);
}

// The capsule stays unused, so it keeps its tensor for as long as it lives.
nb::tuple read_capsule(nb::handle capsule) {
    auto *tensor = static_cast<nb::dlpack::dltensor *>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
    if (!tensor) throw nb::python_error();
    nb::object strides = tensor->strides ? nb::object(as_tuple(tensor->strides, tensor->ndim)) : nb::none();
    return nb::make_tuple(reinterpret_cast<uintptr_t>(tensor->data) + tensor->byte_offset,
                          as_tuple(tensor->shape, tensor->ndim), strides, tensor->dtype.code,
                          tensor->dtype.bits * tensor->dtype.lanes);
}

nb::object make_capsule(nb::handle owner, int gpu, uintptr_t address, nb::tuple shape, uint8_t code, uint8_t bits) {
    std::vector<size_t> sizes;
    for (nb::handle size : shape) sizes.push_back(nb::cast<size_t>(size));
    nb::ndarray<> tensor(as_pointer(address), sizes.size(), sizes.data(), owner, nullptr, {code, bits, 1},
                         nb::device::cuda::value, gpu);
    return nb::cast(tensor, nb::rv_policy::reference);
}

} // namespace
