// Reading an ONNX model into a graph, which is replaced unless that fails.
#ifndef GE_PARSER_ONNX_PARSER_H
#define GE_PARSER_ONNX_PARSER_H

#include "../ge/ge_api_types.h"
#include "../graph/graph.h"

namespace ge {
inline graphStatus aclgrphParseONNX(detail::Text path, const detail::Options &options, Graph &graph) {
    return GeParseFile(GE_ONNX, path.Name(), options, graph.GetHandle());
}

inline graphStatus aclgrphParseONNXFromMem(const char *data, size_t size, const detail::Options &options,
                                           Graph &graph) {
    return GeParseBytes(GE_ONNX, data, size, options, graph.GetHandle());
}
} // namespace ge

#endif
