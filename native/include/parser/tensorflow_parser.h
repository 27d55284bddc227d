// Reading a TensorFlow model into a graph, which is replaced unless that fails.
#ifndef GE_PARSER_TENSORFLOW_PARSER_H
#define GE_PARSER_TENSORFLOW_PARSER_H

#include "../ge/ge_api_types.h"
#include "../graph/graph.h"

namespace ge {
inline graphStatus aclgrphParseTensorFlow(detail::Text path, const detail::Options &options, Graph &graph) {
    return GeParseFile(GE_TENSORFLOW, path.Name(), options, graph.GetHandle());
}

inline graphStatus aclgrphParseTensorFlow(detail::Text path, Graph &graph) {
    return aclgrphParseTensorFlow(path, detail::Options(), graph);
}
} // namespace ge

#endif
