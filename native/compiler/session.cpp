// A session's graphs and variables live in a helper of its own, which runs a graph the first time that it meets a set
// of shapes. If the result depends on nothing but the inputs, it hands the model over, and later runs stay here.
#include <atomic>
#include <cstring>

#include "acl/acl.h"
#include "global_options.h"
#include "local_model.h"
#include "work_queue.h"

using namespace ge::core;

namespace ge::core {
class SessionCore;
}

namespace {
using Tensors = std::vector<TensorData>;
constexpr size_t kMostSignatures = 4096;

// Never destroyed, since a program may finalize from a destructor of its own.
GlobalOptions &session_options() {
    static auto *options = new GlobalOptions();
    return *options;
}

OptionText initialized_options() {
    const std::optional<OptionText> options = session_options().get();
    if (!options) fail("GE is not initialised: call GEInitialize first");
    return *options;
}

// The types and shapes of a run's inputs.
Dims signature_of(const Tensors &inputs) {
    Dims signature;
    for (const auto &[descriptor, data] : inputs) {
        signature.insert(signature.end(), {descriptor.data_type, static_cast<int64_t>(descriptor.shape.size())});
        signature.insert(signature.end(), descriptor.shape.begin(), descriptor.shape.end());
    }
    return signature;
}
} // namespace

class ge::core::SessionCore {
public:
    explicit SessionCore(OptionText options) : options_(std::move(options)) {}
    SessionCore(const SessionCore &) = delete;
    SessionCore &operator=(const SessionCore &) = delete;

    ~SessionCore() {
        // The next borrower must not find this session's graphs. If that fails, the helper is not kept.
        if (helper_ && helper_->is_usable()) status_of([&] { helper_->ask(Request("close_session")); });
    }

    void add(uint32_t id, const GraphRef &graph, const OptionText &options) {
        const std::lock_guard turn(helper_lock_);
        const OptionText global = initialized_options();
        if (!options.empty() || !options_.empty()) check_options(helper(), {global, options_, options});
        const std::lock_guard locked(table_lock_);
        graphs_.try_emplace(id, std::make_shared<Added>(Added{GeGraph(graph), {global, options_, options}}));
    }

    void remove(uint32_t id) {
        const std::lock_guard turn(helper_lock_);
        find(id);
        if (helper_) helper_->ask(Request("remove_graph").integers({id}));
        const std::lock_guard locked(table_lock_);
        graphs_.erase(id);
    }

    bool has(uint32_t id) {
        const std::lock_guard locked(table_lock_);
        return graphs_.count(id) != 0;
    }

    void prepare(const char *verb, uint32_t id, const Tensors &inputs) {
        const std::lock_guard turn(helper_lock_);
        ask_about(verb, id, inputs);
    }

    Tensors run(uint32_t id, const Tensors &inputs) {
        const Dims signature = signature_of(inputs);
        if (const auto model = local_model(id, signature)) return model->run(inputs);
        const std::lock_guard turn(helper_lock_);
        Reply reply = ask_about("run_graph", id, inputs);
        const Dims offer = reply.integers(); // the number of the model, if it may run here
        const Buffer file = reply.bytes();   // the first time
        for (const TensorData &input : inputs)
            if (const Buffer updated = reply.bytes(); updated.size && updated.size <= input.data.size)
                std::memcpy(input.data.data.get(), updated.data.get(), updated.size);
        Tensors outputs;
        while (reply.has_more()) outputs.push_back(reply.tensor());
        if (!offer.empty()) {
            Added &added = *find(id);
            if (file.size) added.models[offer[0]] = LocalModel::open(file, outputs);
            const std::lock_guard locked(table_lock_);
            if (added.by_signature.size() >= kMostSignatures) added.by_signature.clear();
            added.by_signature[signature] = added.models[offer[0]];
        }
        return outputs;
    }

    Tensors variables(const std::vector<const char *> &names) {
        const std::lock_guard turn(helper_lock_);
        Request request("variables");
        for (const char *name : names) request.text(text_of(name, "a variable's name"));
        Tensors values;
        for (Reply reply = helper().ask(request); reply.has_more();) {
            const Buffer name = reply.bytes();
            values.emplace_back(reply.tensor()).descriptor.name = name.view();
        }
        return values;
    }

private:
    struct Added {
        GeGraph graph;
        std::vector<OptionText> options; // the widest first
        bool is_compiled = false;
        std::map<int64_t, std::shared_ptr<LocalModel>> models = {};
        std::map<Dims, std::shared_ptr<LocalModel>> by_signature = {};
    };

    std::shared_ptr<Added> find(uint32_t id) {
        const std::lock_guard locked(table_lock_);
        if (!graphs_.count(id)) fail("the session has no graph ", id);
        return graphs_[id];
    }

    std::shared_ptr<LocalModel> local_model(uint32_t id, const Dims &signature) {
        initialized_options();
        const std::shared_ptr<Added> added = find(id);
        const std::lock_guard locked(table_lock_);
        const auto found = added->by_signature.find(signature);
        return found == added->by_signature.end() ? nullptr : found->second;
    }

    Helper &helper() {
        if (!helper_) helper_ = borrow_helper();
        return *helper_;
    }

    Reply ask_about(const char *verb, uint32_t id, const Tensors &inputs) {
        initialized_options();
        Added &added = *find(id);
        if (!added.is_compiled) {
            Request request("add_graph");
            request.integers({id});
            for (const OptionText &options : added.options) request.bytes(options);
            helper().ask(request.graph(compilable(&added.graph)));
        }
        Request request(verb);
        request.integers({id});
        for (const TensorData &input : inputs) request.tensor(input);
        Reply reply = helper().ask(request);
        added.is_compiled = true;
        return reply;
    }

    const OptionText options_;
    std::mutex helper_lock_; // taken first; it also guards what only runs in the helper change
    BorrowedHelper helper_;
    std::mutex table_lock_;
    std::map<uint32_t, std::shared_ptr<Added>> graphs_;
};

namespace {
Tensors tensors_in(const GeTensor *const *handles, size_t count) {
    Tensors tensors;
    for (const GeTensor *handle : array_of(handles, static_cast<int64_t>(count), "the tensors"))
        tensors.push_back(given(handle, "a tensor").value);
    return tensors;
}

// Programs often give a buffer that is larger than its tensor, as the device's are rounded up.
Tensors inputs_in(const GeTensor *const *handles, size_t count) {
    Tensors inputs = tensors_in(handles, count);
    for (size_t i = 0; i < inputs.size(); i++) {
        try {
            inputs[i].data.size = std::min(inputs[i].data.size, inputs[i].descriptor.bytes());
            inputs[i].check();
        } catch (const Error &error) {
            fail("input ", i, ": ", error.what());
        }
    }
    return inputs;
}

GeList *list_of_tensors(const Tensors &tensors) {
    return GeList::of(tensors, [](const TensorData &tensor) { return new GeTensor(tensor); });
}

void check_acl(aclError status) {
    if (status == ACL_SUCCESS) return;
    const char *message = aclGetRecentErrMsg();
    fail(message ? message : "the stream has failed");
}

void move_to_device(TensorData &output, size_t place, Buffer room) {
    if (!room.size && output.data.size) {
        void *memory = nullptr;
        check_acl(aclrtMalloc(&memory, output.data.size, ACL_MEM_MALLOC_HUGE_FIRST));
        room = {std::shared_ptr<uint8_t>(static_cast<uint8_t *>(memory), aclrtFree), output.data.size};
    }
    if (room.size < output.data.size)
        fail("output ", place, " has ", room.size, " bytes, but takes ", output.data.size);
    if (output.data.size) std::memcpy(room.data.get(), output.data.data.get(), output.data.size);
    output.data = std::move(room);
    output.descriptor.placement = ge::kPlacementDevice;
}
} // namespace

struct GeSessionState : Object {
    uint64_t id = 0;
    std::shared_ptr<SessionCore> core;
    WorkQueue queue;
};

namespace {
SessionCore &core_of(GeSessionState *session) { return *given(session, "the session, or one of its options,").core; }
} // namespace

GeStatus GeInitialize(GeOptions options) {
    return status_of([&] {
        if (!session_options().get()) session_options().initialize(options);
    });
}

GeStatus GeFinalize() {
    return status_of([] { session_options().finalize(); });
}

GeSessionState *GeSessionCreate(GeOptions options) {
    static std::atomic<uint64_t> serial;
    return value_of([&] {
        auto session = std::make_unique<GeSessionState>();
        session->id = serial++;
        session->core = std::make_shared<SessionCore>(option_text(options));
        return session.release();
    });
}

uint64_t GeSessionId(const GeSessionState *session) {
    return value_of([&] { return given(session, "the session").id; }, UINT64_MAX);
}

GeStatus GeSessionAddGraph(GeSessionState *session, uint32_t id, const GeGraph *graph, GeOptions options, bool copy) {
    return status_of([&] {
        const GraphBody &checked = compilable(graph);
        core_of(session).add(id, copy ? copy_graph(checked) : graph->value, option_text(options));
    });
}

GeStatus GeSessionRemoveGraph(GeSessionState *session, uint32_t id) {
    return status_of([&] { core_of(session).remove(id); });
}

bool GeSessionHasGraph(GeSessionState *session, uint32_t id) {
    return value_of([&] { return core_of(session).has(id); });
}

GeStatus GeSessionCompile(GeSessionState *session, uint32_t id) {
    return status_of([&] { core_of(session).prepare("compile_graph", id, {}); });
}

GeStatus GeSessionBuild(GeSessionState *session, uint32_t id, const GeTensor *const *inputs, size_t count) {
    return status_of([&] { core_of(session).prepare("compile_graph", id, tensors_in(inputs, count)); });
}

GeList *GeSessionRun(GeSessionState *session, uint32_t id, const GeTensor *const *inputs, size_t count) {
    return value_of([&] { return list_of_tensors(core_of(session).run(id, inputs_in(inputs, count))); });
}

GeList *GeSessionRunOnStream(GeSessionState *session, uint32_t id, void *stream, const GeTensor *const *inputs,
                             size_t count, const GeTensor *const *outputs, size_t output_count) {
    return value_of([&] {
        const Tensors rooms = tensors_in(outputs, output_count);
        check_acl(aclrtSynchronizeStream(stream));
        Tensors results = core_of(session).run(id, inputs_in(inputs, count));
        if (!rooms.empty() && rooms.size() != results.size())
            fail("the graph has ", results.size(), " outputs, but ", rooms.size(), " tensors are given for them");
        for (size_t i = 0; i < results.size(); i++)
            move_to_device(results[i], i, rooms.empty() ? Buffer() : rooms[i].data);
        return list_of_tensors(results);
    });
}

GeStatus GeSessionRunLater(GeSessionState *session, uint32_t id, const GeTensor *const *inputs, size_t count,
                           void (*done)(GeList *, void *), void *user) {
    return status_of([&] {
        if (!done) fail_null("the callback");
        if (!core_of(session).has(id)) fail("the session has no graph ", id);
        session->queue.add([core = session->core, id, fed = inputs_in(inputs, count), done, user] {
            done(value_of([&] { return list_of_tensors(core->run(id, fed)); }), user);
        });
    });
}

GeList *GeSessionVariables(GeSessionState *session, const char *const *names, size_t count) {
    return value_of([&] {
        return list_of_tensors(core_of(session).variables(array_of(names, static_cast<int64_t>(count), "the names")));
    });
}
