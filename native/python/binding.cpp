// gecore.runtime._native: the C runtime for Python. Only the common, fast case of a run is handled here; feeds.py
// and destinations.py convert or refuse everything else.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "dlpack.h"
#include "ge_abi.h"
#include "ge_runtime.h"
#include "gpu.h"
#include "host_calls.h"
extern "C" {
#include "checksum.h"
#include "cpu_count.h"
#include "cpu_features.h"
}

namespace nb = nanobind;
using namespace nb::literals;

namespace {

nb::object checked(PyObject *result) {
    if (!result) throw nb::python_error();
    return nb::steal(result);
}

// Text from a file, or a message that was cut, need not be valid UTF-8.
nb::object decode(const char *text) { return checked(PyUnicode_DecodeUTF8(text, std::strlen(text), "replace")); }

void raise_unless_ok(ge_status status, const ge_error &error) {
    if (status == GE_OK) return;
    if (!PyErr_Occurred()) { // the exception of a host function or of a signal handler stands
        nb::object type = nb::module_::import_("gecore.errors").attr("GeError");
        PyErr_SetObject(type.ptr(), decode(error.message).ptr());
    }
    throw nb::python_error();
}

class ReleasedGil {
public:
    explicit ReleasedGil(PyObject *host = nullptr) : host_(host), state_(PyEval_SaveThread()) {}
    ~ReleasedGil() { acquire(); }

    // Runs Python's signal handlers, and returns whether one raised.
    static bool poll_signals(void *self) {
        if (syscall(SYS_gettid) != getpid())
            return false; // they run only on the main thread: spare the others the lock
        auto *gil = static_cast<ReleasedGil *>(self);
        return gil->with_lock([] { return PyErr_CheckSignals() != 0; });
    }

    static bool call_host(void *self, ge_call *call, ge_host_request *request) {
        auto *gil = static_cast<ReleasedGil *>(self);
        return gil->with_lock([&] { return serve_host_request(gil->host_, call, request); });
    }

    template <typename Work>
    bool with_lock(Work work) {
        acquire();
        bool succeeded = work();
        state_ = PyEval_SaveThread();
        return succeeded;
    }

private:
    // While the interpreter exits, Python before 3.14 ends a daemon thread that asks for the lock by unwinding its
    // stack, which C++ frames answer with abort(). Park the thread instead, as later versions do.
    [[gnu::noinline]] void acquire() {
        try {
            PyEval_RestoreThread(state_);
        } catch (...) {
            for (;;) pause();
        }
    }

    PyObject *host_;
    PyThreadState *state_;
};

// An array that stays on the stack for all but the widest models.
template <typename T>
class CallArray {
public:
    explicit CallArray(size_t size) : heap_(size > INLINE_SIZE ? new T[size] : nullptr) {}
    T *data() { return heap_ ? heap_.get() : inline_; }
    T &operator[](size_t index) { return data()[index]; }

private:
    static constexpr size_t INLINE_SIZE = 80;
    T inline_[INLINE_SIZE];
    std::unique_ptr<T[]> heap_;
};

// The tensors of one run. Holds the caller's arrays, which another thread could otherwise free, and frees the outputs
// that no array has taken over.
struct Call {
    Call(size_t input_count, size_t output_count)
        : inputs(input_count),
          outputs(output_count),
          held(input_count),
          destinations(output_count),
          output_count(output_count) {
        for (size_t i = 0; i < input_count; i++) inputs[i].data = nullptr;
        for (size_t i = 0; i < output_count; i++) outputs[i].data = destinations[i] = nullptr;
    }
    ~Call() {
        for (size_t i = 0; i < held_count; i++) Py_DECREF(held[i]);
        for (size_t i = 0; i < output_count; i++) {
            if (destinations[i])
                Py_DECREF(destinations[i]);
            else
                ge_output_free(outputs[i].data);
        }
    }

    CallArray<ge_tensor> inputs, outputs;
    CallArray<PyObject *> held, destinations;
    size_t held_count = 0, output_count;
};

struct Port {
    explicit Port(const ge_tensor_spec &spec) : spec(&spec), name(decode(spec.name)), dtype(numpy_dtype(*spec.dtype)) {}

    PyArray_Descr *descr() const { return reinterpret_cast<PyArray_Descr *>(dtype.ptr()); }

    // Points `tensor` at `value`, if that is an array of this port's type with all of `flags`.
    bool bind(ge_tensor &tensor, PyObject *value, int flags) const {
        if (!PyArray_CheckExact(value)) return false;
        auto *array = reinterpret_cast<PyArrayObject *>(value);
        if (!PyArray_CHKFLAGS(array, flags)) return false;
        if (PyArray_DESCR(array) != descr() && !PyArray_EquivTypes(PyArray_DESCR(array), descr())) return false;
        tensor.data = PyArray_DATA(array);
        tensor.dtype = spec->dtype->code;
        tensor.rank = PyArray_NDIM(array);
        std::copy_n(PyArray_DIMS(array), std::min<int64_t>(tensor.rank, GE_MAX_RANK), tensor.shape);
        return true;
    }

    // The same for an address on a GPU and a shape, whose type Python has checked.
    void bind_on_gpu(ge_tensor &tensor, nb::handle place) const {
        nb::tuple shape = nb::cast<nb::tuple>(place[1]);
        tensor.data = as_pointer(nb::cast<uintptr_t>(place[0]));
        tensor.dtype = spec->dtype->code;
        tensor.rank = static_cast<int64_t>(shape.size());
        tensor.capacity = spec->dtype->size;
        for (int64_t axis = 0; axis < std::min<int64_t>(tensor.rank, GE_MAX_RANK); axis++)
            tensor.capacity *= tensor.shape[axis] = nb::cast<int64_t>(shape[axis]);
        if (tensor.capacity == 0) tensor.data = GE_NO_ELEMENTS;
    }

    nb::tuple describe() const {
        nb::list shape, ranges;
        for (const ge_axis *axis = spec->axes; axis < spec->axes + spec->rank; axis++) {
            shape.append(*axis->expression ? decode(axis->expression) : nb::cast(axis->lowest));
            ranges.append(nb::make_tuple(axis->lowest, axis->highest < 0 ? nb::none() : nb::cast(axis->highest)));
        }
        return nb::make_tuple(name, dtype, nb::tuple(shape), nb::tuple(ranges), spec->optional);
    }

    const ge_tensor_spec *spec;
    nb::object name, dtype;
};

nb::list describe(const std::vector<Port> &ports) {
    nb::list described;
    for (const Port &port : ports) described.append(port.describe());
    return described;
}

void free_output(PyObject *capsule) { ge_output_free(PyCapsule_GetPointer(capsule, nullptr)); }

nb::object take_as_array(ge_tensor &tensor, const Port &port) {
    void *data = tensor.data;
    nb::object owner = checked(PyCapsule_New(data, nullptr, free_output));
    tensor.data = nullptr;
    port.dtype.inc_ref(); // the array steals a reference
    nb::object array = checked(PyArray_NewFromDescr(&PyArray_Type, port.descr(), static_cast<int>(tensor.rank),
                                                    tensor.shape, nullptr, data, NPY_ARRAY_CARRAY, nullptr));
    if (PyArray_SetBaseObject(reinterpret_cast<PyArrayObject *>(array.ptr()), owner.release().ptr()) != 0)
        throw nb::python_error();
    return array;
}

// Has a Python function make the outputs of a run on a GPU. It returns each with its address.
struct GpuOutputs {
    static bool allocate(void *user, int64_t index, const int64_t *shape, int64_t, void **data) {
        auto *self = static_cast<GpuOutputs *>(user);
        return self->gil->with_lock([&] {
            try {
                nb::tuple arguments = nb::make_tuple(index, as_tuple(shape, self->ports[index].spec->rank));
                nb::object pair = checked(call_or_park(self->function.ptr(), arguments.ptr()));
                self->made[index] = nb::object(pair[0]);
                *data = PyLong_AsVoidPtr(nb::object(pair[1]).ptr());
                if (PyErr_Occurred()) throw nb::python_error();
            } catch (nb::python_error &error) {
                self->failure.emplace(std::move(error));
            }
            return !self->failure;
        });
    }

    const std::vector<Port> &ports;
    nb::handle function;
    nb::list made;
    ReleasedGil *gil;
    std::optional<nb::python_error> failure;
};

class Model {
public:
    template <typename Open>
    static Model *create(Open open) {
        ge_model *model;
        ge_error error;
        ge_status status;
        {
            ReleasedGil released;
            status = open(&model, &error);
        }
        raise_unless_ok(status, error);
        return new Model(Handle(model, ge_model_close));
    }

    const ge_model *get() const { return model_.get(); }
    const ge_description &description() const { return *ge_model_description(get()); }

    nb::object run(nb::handle feeds, std::optional<double> timeout, nb::handle out, nb::handle host) {
        Call call(inputs.size(), outputs.size());
        if (!bind_feeds(call, feeds.ptr()) || !bind_destinations(call, out.ptr())) return nb::none();
        ge_error error;
        ge_status status;
        {
            ReleasedGil released(host.ptr());
            ge_run_options options{timeout.value_or(0), ReleasedGil::poll_signals, &released, true};
            if (!host.is_none()) options.call_host = ReleasedGil::call_host;
            status = ge_model_run(model_.get(), call.inputs.data(), inputs.size(), call.outputs.data(), outputs.size(),
                                  &options, &error);
        }
        raise_unless_ok(status, error);
        nb::object arrays = checked(PyList_New(outputs.size()));
        for (size_t i = 0; i < outputs.size(); i++) {
            PyObject *given = call.destinations[i];
            nb::object array = given ? nb::borrow(given) : take_as_array(call.outputs[i], outputs[i]);
            PyList_SET_ITEM(arrays.ptr(), i, array.release().ptr());
        }
        return arrays;
    }

    // An input is None, a dense array or a place on the GPU. An output is a place, or None for `allocate` to make.
    nb::list run_on_gpu(nb::list feeds, nb::list out, nb::handle allocate, int gpu, uintptr_t stream, bool waits,
                        std::optional<double> timeout, nb::handle host) {
        size_t input_count = inputs.size(), count = input_count + outputs.size();
        if (feeds.size() != input_count || out.size() != outputs.size()) throw nb::value_error("wrong counts");
        CallArray<ge_tensor> tensors(count);
        CallArray<bool> on_gpu(count);
        GpuOutputs results{outputs, allocate, {}, nullptr, {}};
        for (size_t i = 0; i < count; i++) {
            const Port &port = i < input_count ? inputs[i] : outputs[i - input_count];
            nb::object value = i < input_count ? feeds[i] : out[i - input_count];
            tensors[i].data = nullptr;
            on_gpu[i] = i >= input_count || PyTuple_Check(value.ptr());
            if (i >= input_count) results.made.append(nb::none());
            if (value.is_none()) continue;
            if (on_gpu[i])
                port.bind_on_gpu(tensors[i], value);
            else if (!port.bind(tensors[i], value.ptr(), NPY_ARRAY_CARRAY_RO))
                throw nb::type_error("an input on the host is a dense array of its type");
        }
        ge_error error;
        ge_status status;
        {
            ReleasedGil released(host.ptr());
            results.gil = &released;
            ge_placement placement{gpu, as_pointer(stream), waits, on_gpu.data(), GpuOutputs::allocate, &results};
            ge_run_options options{timeout.value_or(0), ReleasedGil::poll_signals, &released, true, nullptr,
                                   &placement};
            if (!host.is_none()) options.call_host = ReleasedGil::call_host;
            status = ge_model_run(model_.get(), tensors.data(), input_count, tensors.data() + input_count,
                                  outputs.size(), &options, &error);
        }
        if (results.failure) results.failure->restore();
        raise_unless_ok(status, error);
        return results.made;
    }

    void reset() {
        ge_error error;
        ge_status status;
        {
            ReleasedGil released;
            ge_run_options options{0, ReleasedGil::poll_signals, &released, false};
            status = ge_model_reset(model_.get(), &options, &error);
        }
        raise_unless_ok(status, error);
    }

    std::vector<Port> inputs, outputs;

private:
    using Handle = std::unique_ptr<ge_model, decltype(&ge_model_close)>;

    explicit Model(Handle model) : model_(std::move(model)) {
        const ge_description &declared = description();
        for (int64_t i = 0; i < declared.input_count; i++) {
            inputs.emplace_back(declared.inputs[i]);
            if (!declared.inputs[i].optional) required_.push_back(i);
        }
        for (int64_t i = 0; i < declared.output_count; i++) outputs.emplace_back(declared.outputs[i]);
    }

    bool bind_array(Call &call, size_t index, PyObject *value) const {
        if (!inputs[index].bind(call.inputs[index], value, NPY_ARRAY_CARRAY_RO)) return false;
        call.held[call.held_count++] = Py_NewRef(value);
        return true;
    }

    bool bind_feeds(Call &call, PyObject *feeds) const {
        if (PyDict_CheckExact(feeds)) {
            for (size_t i = 0; i < inputs.size(); i++) {
                PyObject *value = PyDict_GetItem(feeds, inputs[i].name.ptr());
                if (value ? !bind_array(call, i, value) : !inputs[i].spec->optional) return false;
            }
            return call.held_count == static_cast<size_t>(PyDict_GET_SIZE(feeds));
        }
        if (PyList_CheckExact(feeds) || PyTuple_CheckExact(feeds)) {
            if (static_cast<size_t>(PySequence_Fast_GET_SIZE(feeds)) != required_.size()) return false;
            for (size_t i = 0; i < required_.size(); i++)
                if (!bind_array(call, required_[i], PySequence_Fast_ITEMS(feeds)[i])) return false;
            return true;
        }
        return required_.size() == 1 && bind_array(call, required_[0], feeds);
    }

    bool bind_destination(Call &call, size_t index, PyObject *value) const {
        if (value == Py_None) return true;
        if (!outputs[index].bind(call.outputs[index], value, NPY_ARRAY_CARRAY)) return false;
        call.outputs[index].capacity = PyArray_NBYTES(reinterpret_cast<PyArrayObject *>(value));
        call.destinations[index] = Py_NewRef(value);
        return true;
    }

    bool bind_destinations(Call &call, PyObject *out) const {
        if (out == Py_None) return true;
        if (PyDict_CheckExact(out)) {
            Py_ssize_t unused = PyDict_GET_SIZE(out);
            for (size_t i = 0; i < outputs.size(); i++) {
                PyObject *value = PyDict_GetItem(out, outputs[i].name.ptr());
                if (value && !bind_destination(call, i, value)) return false;
                unused -= value != nullptr;
            }
            return unused == 0;
        }
        if (PyList_CheckExact(out) || PyTuple_CheckExact(out)) {
            if (static_cast<size_t>(PySequence_Fast_GET_SIZE(out)) != outputs.size()) return false;
            for (size_t i = 0; i < outputs.size(); i++)
                if (!bind_destination(call, i, PySequence_Fast_ITEMS(out)[i])) return false;
            return true;
        }
        return outputs.size() == 1 && bind_destination(call, 0, out);
    }

    Handle model_;
    std::vector<size_t> required_;
};

Model *open_path(nb::bytes path, int threads) {
    const char *name = path.c_str();
    return Model::create([&](ge_model **model, ge_error *error) { return ge_model_open(name, threads, model, error); });
}

Model *open_descriptor(int fd, const char *label, int threads) {
    return Model::create(
        [&](ge_model **model, ge_error *error) { return ge_model_open_fd(fd, label, threads, model, error); });
}

Model *open_bytes(nb::bytes data, const char *label, int threads) {
    const void *start = data.data();
    size_t bytes = data.size();
    return Model::create([&](ge_model **model, ge_error *error) {
        return ge_model_open_bytes(start, bytes, label, threads, model, error);
    });
}

void check_runnable(const Model &model) {
    ge_error error;
    raise_unless_ok(ge_model_check_runnable(model.get(), &error), error);
}

int choose_gpu(const Model &model, int gpu) {
    ge_error error;
    raise_unless_ok(ge_model_choose_gpu(model.get(), &gpu, &error), error);
    return gpu;
}

template <typename Work>
void drive(int gpu, Work work) {
    ge_error error;
    ge_status status;
    {
        ReleasedGil released;
        status = on_gpu(gpu, &error, [&] { return work(&error); });
    }
    raise_unless_ok(status, error);
}

void define_gpu_functions(nb::module_ &module) {
    module.def("cuda_capability", [](int gpu) {
        int capability;
        ge_error error;
        return ge_gpu_capability(gpu, &capability, &error) == GE_OK ? std::optional(capability) : std::nullopt;
    });
    module.def("cuda_allocate", [](int gpu, size_t bytes) {
        void *data = nullptr;
        drive(gpu, [&](ge_error *error) { return ge_gpu_allocate(&data, bytes, false, "an output", error); });
        return reinterpret_cast<uintptr_t>(data);
    });
    module.def("cuda_free", [](int gpu, uintptr_t address) {
        ReleasedGil released;
        ge_error ignored;
        on_gpu(gpu, &ignored, [&] {
            ge_cuda.cuCtxSynchronize();
            ge_gpu_free(as_pointer(address), false);
            return GE_OK;
        });
    });
    module.def("cuda_copy", [](int gpu, uintptr_t to, uintptr_t from, size_t bytes, uintptr_t stream) {
        drive(gpu, [&](ge_error *error) {
            ge_status status =
                ge_gpu_copy(as_pointer(to), as_pointer(from), 0, bytes, as_pointer<CUstream>(stream), error);
            return status == GE_OK ? ge_gpu_wait(as_pointer<CUstream>(stream), error) : status;
        });
    });
    module.def("cuda_order", [](int gpu, uintptr_t first, uintptr_t then) {
        drive(gpu, [&](ge_error *error) {
            return order_streams(as_pointer<CUstream>(first), as_pointer<CUstream>(then), error);
        });
    });
    module.def("read_capsule", read_capsule);
    module.def("make_capsule", make_capsule);
}

nb::object last_memory(const Model &model) {
    int64_t bytes[3];
    if (!ge_model_last_memory(model.get(), bytes)) return nb::none();
    return nb::make_tuple(bytes[0], bytes[1], bytes[2]);
}

// The caller keeps the array alive until it has stopped the trace.
void trace(const Model &model, nb::handle events) {
    if (events.is_none()) return ge_model_trace(model.get(), nullptr, 0);
    auto *array = reinterpret_cast<PyArrayObject *>(events.ptr());
    if (!PyArray_Check(events.ptr()) || PyArray_TYPE(array) != NPY_INT64 || !PyArray_ISCARRAY(array) ||
        PyArray_NDIM(array) != 3 || PyArray_DIM(array, 0) != ge_model_threads(model.get()) ||
        PyArray_DIM(array, 2) != 2)
        throw nb::type_error("a trace is a dense int64 array of shape [threads, capacity, 2]");
    ge_model_trace(model.get(), static_cast<ge_trace_event *>(PyArray_DATA(array)), PyArray_DIM(array, 1));
}

// The buffer protocol gives the bytes of the .om file.
int get_file_buffer(PyObject *self, Py_buffer *view, int flags) {
    const ge_description &description = nb::inst_ptr<Model>(self)->description();
    return PyBuffer_FillInfo(view, self, const_cast<uint8_t *>(description.file), description.file_bytes, 1, flags);
}

PyType_Slot MODEL_SLOTS[] = {{Py_bf_getbuffer, reinterpret_cast<void *>(get_file_buffer)}, {0, nullptr}};

uint32_t crc32c(nb::handle data, uint32_t crc) {
    Py_buffer view;
    if (PyObject_GetBuffer(data.ptr(), &view, PyBUF_SIMPLE) != 0) throw nb::python_error();
    crc = ge_crc32c(crc, view.buf, view.len);
    PyBuffer_Release(&view);
    return crc;
}

std::optional<int64_t> dtype_code(const char *name) {
    const ge_dtype *dtype = ge_dtype_by_name(name);
    return dtype ? std::optional(dtype->code) : std::nullopt;
}

} // namespace

NB_MODULE(_native, module) {
    if (PyArray_ImportNumPyAPI() != 0) throw nb::python_error();
    nb::set_leak_warnings(false); // a daemon thread may rightly hold a model at exit

    module.attr("ABI_VERSION") = GE_ABI_VERSION;
    module.attr("MAX_RANK") = GE_MAX_RANK;
    module.attr("MAX_THREADS") = GE_MAX_THREADS;
    module.def("crc32c", crc32c, "data"_a, "crc"_a = 0);
    module.def("available_cpus", ge_available_cpus);
    module.def("cpu_has", [](const char *feature) { return ge_cpu_has(feature, std::strlen(feature)); });
    module.def("ticks", ge_ticks);
    module.def("dtype_code", dtype_code);
    module.def("open_path", open_path);
    module.def("open_descriptor", open_descriptor);
    module.def("open_bytes", open_bytes);
    module.def("view_dlpack", view_dlpack);
    define_gpu_functions(module);

    nb::class_<Model>(module, "Model", nb::type_slots(MODEL_SLOTS))
        .def("run", &Model::run, "feeds"_a.none(), "timeout"_a.none(), "out"_a.none() = nb::none(),
             "host"_a.none() = nb::none())
        .def("run_on_gpu", &Model::run_on_gpu, "inputs"_a, "outputs"_a, "allocate"_a, "gpu"_a, "stream"_a, "waits"_a,
             "timeout"_a.none(), "host"_a.none())
        .def("choose_gpu", choose_gpu)
        .def_prop_ro("cuda_capability", [](const Model &model) { return model.description().cuda_capability; })
        .def("reset", &Model::reset)
        .def("check_runnable", check_runnable)
        .def("last_memory", last_memory)
        .def("trace", trace, "events"_a.none())
        .def_prop_ro("inputs", [](const Model &model) { return describe(model.inputs); })
        .def_prop_ro("outputs", [](const Model &model) { return describe(model.outputs); })
        .def_prop_ro("architecture", [](const Model &model) { return decode(model.description().architecture); })
        .def_prop_ro("features", [](const Model &model) { return decode(model.description().features); })
        .def_prop_ro("calls_host", [](const Model &model) { return model.description().host_operators != nullptr; })
        .def_prop_ro("info", [](const Model &model) { return decode(model.description().info); })
        .def_prop_ro("weight_bytes", [](const Model &model) { return model.description().weight_bytes; })
        .def_prop_ro("state_words", [](const Model &model) { return model.description().state_words; })
        .def_prop_ro("threads", [](const Model &model) { return ge_model_threads(model.get()); });
}
