// Host operators: a request of the running model becomes a call of gecore.runtime.host.HostCalls. The tensors are
// copied both ways, so an array that the function keeps, or that a traceback holds, never points into the model.
#pragma once

#include <nanobind/nanobind.h>
#include <numpy/arrayobject.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "ge_abi.h"
#include "ge_runtime.h"

namespace {

namespace nb = nanobind;

nb::object numpy_dtype(const ge_dtype &dtype) {
    nb::module_ numpy = nb::module_::import_("numpy");
    if (!nb::hasattr(numpy, dtype.name)) nb::module_::import_("ml_dtypes"); // registers the name
    return numpy.attr("dtype")(dtype.name);
}

nb::object copy_of(const ge_host_tensor &operand) {
    const ge_dtype &dtype = *ge_dtype_by_code(operand.dtype);
    if (operand.rank > NPY_MAXDIMS) throw std::length_error("an operand of a host operator has too many axes");
    npy_intp strides[NPY_MAXDIMS];
    for (int64_t axis = 0; axis < operand.rank; axis++) strides[axis] = operand.shape[operand.rank + axis] * dtype.size;
    auto *descr = reinterpret_cast<PyArray_Descr *>(numpy_dtype(dtype).release().ptr()); // the view steals it
    nb::object view = nb::steal(PyArray_NewFromDescr(&PyArray_Type, descr, static_cast<int>(operand.rank),
                                                     operand.shape, strides, operand.data, 0, nullptr));
    PyObject *copy = view ? PyArray_NewCopy(reinterpret_cast<PyArrayObject *>(view.ptr()), NPY_CORDER) : nullptr;
    if (!copy) throw nb::python_error();
    return nb::steal(copy);
}

// Python has checked the array already, but another thread may have changed it since. False if memory has run out.
bool store(nb::handle value, ge_host_tensor &result, ge_call *call) {
    auto *array = reinterpret_cast<PyArrayObject *>(value.ptr());
    auto agree = [](int64_t wanted, int64_t size) { return wanted < 0 || wanted == size; };
    if (!PyArray_Check(array) || !PyArray_IS_C_CONTIGUOUS(array) || PyArray_NDIM(array) != result.rank ||
        PyArray_ITEMSIZE(array) != ge_dtype_by_code(result.dtype)->size ||
        !std::equal(result.shape, result.shape + result.rank, PyArray_DIMS(array), agree))
        throw std::runtime_error("a result of a host operator changed while the model read it");
    std::copy_n(PyArray_DIMS(array), result.rank, result.shape);
    if (result.region >= 0 && !(result.data = call->services->reserve(call, result.region, PyArray_NBYTES(array))))
        return false;
    std::memcpy(result.data, PyArray_DATA(array), PyArray_NBYTES(array));
    return true;
}

// While the interpreter exits, it may end a daemon thread by unwinding its stack. Park the thread instead.
[[gnu::noinline]] PyObject *call_or_park(PyObject *function, PyObject *arguments) {
    try {
        return PyObject_Call(function, arguments, nullptr);
    } catch (...) {
        for (;;) pause();
    }
}

// Needs the interpreter lock. After a failure Python's error is set, or else the run's own.
bool serve_host_request(PyObject *host, ge_call *call, ge_host_request *request) {
    auto *operands = reinterpret_cast<ge_host_tensor *>(request + 1), *results = operands + request->operand_count;
    try {
        nb::list arrays, shapes;
        for (ge_host_tensor *operand = operands; operand < results; operand++) arrays.append(copy_of(*operand));
        for (ge_host_tensor *result = results; result < results + request->result_count; result++) {
            nb::list shape;
            for (int64_t axis = 0; axis < result->rank; axis++) shape.append(result->shape[axis]);
            shapes.append(nb::tuple(shape));
        }
        nb::object returned = nb::steal(call_or_park(host, nb::make_tuple(request->number, arrays, shapes).ptr()));
        if (!returned) return false;
        for (int64_t i = 0; i < request->result_count; i++)
            if (!store(nb::object(returned[i]), results[i], call)) return false;
        return true;
    } catch (nb::python_error &error) {
        error.restore();
    } catch (const std::exception &error) {
        PyErr_SetString(PyExc_RuntimeError, error.what());
    }
    return false;
}

} // namespace
