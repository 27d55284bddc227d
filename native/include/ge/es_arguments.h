// How the generated C++ functions hand their arguments to the C ones.
#ifndef GE_ES_ARGUMENTS_H
#define GE_ES_ARGUMENTS_H

#include "es_graph_builder.h"

namespace ge {
namespace detail {
inline EsCGraphBuilder *BuilderOf(const es::EsTensorLike &input) { return input.GetOwnerBuilder(); }
inline EsCGraphBuilder *BuilderOf(const std::vector<es::EsTensorHolder> &inputs) {
    return inputs.empty() ? nullptr : BuilderOf(inputs.front());
}
inline EsCGraphBuilder *BuilderOf(const es::EsGraphBuilder *builder) {
    return builder ? builder->GetCGraphBuilder() : nullptr;
}
template <class First, class Second, class... Rest>
EsCGraphBuilder *BuilderOf(const First &first, const Second &second, const Rest &...rest) {
    EsCGraphBuilder *builder = BuilderOf(first);
    return builder ? builder : BuilderOf(second, rest...);
}

inline EsCGraph *Consumed(std::unique_ptr<Graph> &graph) { return reinterpret_cast<EsCGraph *>(graph.release()); }
inline EsCTensor *Consumed(std::unique_ptr<Tensor> &tensor) { return reinterpret_cast<EsCTensor *>(tensor.release()); }
template <class T>
auto Consumed(std::vector<T> &objects) -> std::vector<decltype(Consumed(objects[0]))> {
    std::vector<decltype(Consumed(objects[0]))> pointers(objects.size());
    for (size_t i = 0; i < objects.size(); i++) pointers[i] = Consumed(objects[i]);
    return pointers;
}

inline std::vector<const int64_t *> Rows(const std::vector<std::vector<int64_t>> &lists) {
    std::vector<const int64_t *> rows(lists.size());
    for (size_t i = 0; i < lists.size(); i++) rows[i] = lists[i].data();
    return rows;
}

inline std::vector<int64_t> Lengths(const std::vector<std::vector<int64_t>> &lists) {
    std::vector<int64_t> lengths(lists.size());
    for (size_t i = 0; i < lists.size(); i++) lengths[i] = Count(lists[i]);
    return lengths;
}

inline std::vector<es::EsTensorHolder> Holders(EsCTensorHolder **holders, int64_t count) {
    return std::vector<es::EsTensorHolder>(holders, holders + count);
}
} // namespace detail
} // namespace ge

#endif
