// Sessions: graphs by number, compiled when they first run, and the variables that they share.
#ifndef GE_GE_API_H
#define GE_GE_API_H

#include "../graph/graph.h"
#include "ge_api_error_codes.h"
#include "ge_api_types.h"

namespace ge {
// Until GEFinalize, a further call changes nothing.
inline Status GEInitialize(const detail::Options &options) { return GeInitialize(options); }
inline Status GEFinalize() { return GeFinalize(); }

// Any number of threads may use one.
class Session {
public:
    explicit Session(const detail::Options &options) : handle_(detail::Own(GeSessionCreate(options))) {}
    Session(const Session &) = delete;
    Session &operator=(const Session &) = delete;

    uint64_t GetSessionId() const { return GeSessionId(handle_.get()); }

    // Edits of the graph count until it is compiled. Under a number that is in use, the first graph stays.
    Status AddGraph(uint32_t id, const Graph &graph, const detail::Options &options = detail::Options()) {
        return GeSessionAddGraph(handle_.get(), id, graph.GetHandle(), options, false);
    }
    Status AddGraphWithCopy(uint32_t id, const Graph &graph, const detail::Options &options = detail::Options()) {
        return GeSessionAddGraph(handle_.get(), id, graph.GetHandle(), options, true);
    }
    Status RemoveGraph(uint32_t id) { return GeSessionRemoveGraph(handle_.get(), id); }
    // Variables keep their types, so only a graph that the session lacks has to be added again.
    bool IsGraphNeedRebuild(uint32_t id) { return !GeSessionHasGraph(handle_.get(), id); }

    Status CompileGraph(uint32_t id) { return GeSessionCompile(handle_.get(), id); }
    Status BuildGraph(uint32_t id, const std::vector<Tensor> &inputs) {
        return GeSessionBuild(handle_.get(), id, detail::Handles(inputs).data(), inputs.size());
    }

    // The inputs stand in the order of their Data nodes' indexes.
    Status RunGraph(uint32_t id, const std::vector<Tensor> &inputs, std::vector<Tensor> &outputs) {
        return detail::StoreItems(GeSessionRun(handle_.get(), id, detail::Handles(inputs).data(), inputs.size()),
                                  outputs);
    }

    // The inputs' data is not copied, so leave it unchanged until the callback comes, on another thread.
    Status RunGraphAsync(uint32_t id, const std::vector<Tensor> &inputs, RunAsyncCallback callback) {
        if (!callback) return GeFail("the callback is empty");
        auto *kept = new RunAsyncCallback(std::move(callback));
        const Status status =
            GeSessionRunLater(handle_.get(), id, detail::Handles(inputs).data(), inputs.size(), Call, kept);
        if (status != SUCCESS) delete kept;
        return status;
    }

    // Waits for the stream's earlier work. The outputs are complete on return, in their own memory if they have some.
    Status RunGraphWithStreamAsync(uint32_t id, void *stream, const std::vector<Tensor> &inputs,
                                   std::vector<Tensor> &outputs) {
        return detail::StoreItems(GeSessionRunOnStream(handle_.get(), id, stream, detail::Handles(inputs).data(),
                                                       inputs.size(), detail::Handles(outputs).data(), outputs.size()),
                                  outputs);
    }

    // Copies of what the variables hold now; of all of them, if no names are given.
    Status GetVariables(const std::vector<AscendString> &names, std::vector<Tensor> &values) {
        return Variables(names, values);
    }
    Status GetVariables(const std::vector<std::string> &names, std::vector<Tensor> &values) {
        return Variables(names, values);
    }
    Status GetVariables(std::initializer_list<detail::Text> names, std::vector<Tensor> &values) {
        return Variables(names, values);
    }

private:
    static void Call(GeList *list, void *callback) noexcept {
        const std::unique_ptr<RunAsyncCallback> owned(static_cast<RunAsyncCallback *>(callback));
        std::vector<Tensor> outputs;
        const Status status = detail::StoreItems(list, outputs);
        (*owned)(status, outputs);
    }

    template <class Names>
    Status Variables(const Names &names, std::vector<Tensor> &values) {
        std::vector<const char *> texts;
        texts.reserve(names.size());
        for (const detail::Text name : names) texts.push_back(name.Name());
        return detail::StoreItems(GeSessionVariables(handle_.get(), texts.data(), texts.size()), values);
    }

    std::shared_ptr<GeSessionState> handle_;
};
} // namespace ge

#endif
