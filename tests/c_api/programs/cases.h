// The C++ cases are linked into one program, which runs the one that its argument names.
#pragma once

#include <cmath>

#include "check.h"
#include "ge/ge_api.h"

using Dims = std::vector<int64_t>;
using Floats = std::vector<float>;
using Options = std::map<ge::AscendString, ge::AscendString>;

bool add_case(const char *name, void (*body)());

#define CASE(name)                                             \
    static void name();                                        \
    static const bool name##_is_added = add_case(#name, name); \
    static void name()

template <class T>
ge::Tensor tensor_of(const std::vector<T> &values, const Dims &dims, ge::DataType type = ge::DT_FLOAT) {
    return ge::Tensor(ge::TensorDesc(ge::Shape(dims), ge::FORMAT_ND, type),
                      reinterpret_cast<const uint8_t *>(values.data()), values.size() * sizeof(T));
}

inline ge::Tensor floats(const Floats &values) { return tensor_of(values, {static_cast<int64_t>(values.size())}); }

template <class T = float>
std::vector<T> values_of(const ge::Tensor &tensor) {
    const auto *first = reinterpret_cast<const T *>(tensor.GetData());
    return std::vector<T>(first, first + tensor.GetSize() / sizeof(T));
}

inline Dims dims_of(const ge::TensorDesc &desc) { return desc.GetShape().GetDims(); }

inline std::string name_of(const ge::GNode &node) {
    ge::AscendString name;
    OK(node.GetName(name));
    return name.GetString();
}

// With spaces between them.
inline std::string names_of(const std::vector<ge::GNode> &nodes) {
    std::string names;
    for (const ge::GNode &node : nodes) names += (names.empty() ? "" : " ") + name_of(node);
    return names;
}

inline std::vector<ge::Tensor> run(ge::Session &session, uint32_t id, const std::vector<ge::Tensor> &inputs) {
    std::vector<ge::Tensor> outputs;
    OK(session.RunGraph(id, inputs, outputs));
    return outputs;
}
