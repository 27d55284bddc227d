// Compiling a graph to an .om.
#ifndef GE_GE_IR_BUILD_H
#define GE_GE_IR_BUILD_H

#include "../graph/graph.h"
#include "ge_api_types.h"

namespace ge {
// The contents of an .om file, as aclmdlLoadFromMem takes them.
struct ModelBufferData {
    ModelBufferData(std::shared_ptr<uint8_t> bytes = nullptr, uint64_t size = 0)
        : data(std::move(bytes)), length(size) {}

    std::shared_ptr<uint8_t> data;
    uint64_t length;
};

// Sets the options of all later builds. Building works without it too.
inline graphStatus aclgrphBuildInitialize(const detail::Options &options) { return GeBuildInitialize(options); }
// Forgets those options, and ends the compiler's process.
inline void aclgrphBuildFinalize() { GeBuildFinalize(); }

inline graphStatus aclgrphBuildModel(const Graph &graph, const detail::Options &options, ModelBufferData &model) {
    const auto bytes = detail::Own(GeBuildModel(graph.GetHandle(), options));
    if (!bytes) return GRAPH_FAILED;
    model.data = std::shared_ptr<uint8_t>(bytes, GeBytesData(bytes.get()));
    model.length = GeBytesSize(bytes.get());
    return GRAPH_SUCCESS;
}

// Writes `<path>.om`.
inline graphStatus aclgrphSaveModel(detail::Text path, const ModelBufferData &model) {
    return GeSaveModel(path.Name(), model.data.get(), model.length);
}
} // namespace ge

#endif
