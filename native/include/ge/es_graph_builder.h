// The builder, in C++.
#ifndef GE_ES_GRAPH_BUILDER_H
#define GE_ES_GRAPH_BUILDER_H

#include <array>

#include "es_tensor_like.h"

namespace ge {
namespace es {
// Builds one graph.
class EsGraphBuilder {
public:
    explicit EsGraphBuilder(const char *name) : builder_(EsCreateGraphBuilder(name), EsDestroyGraphBuilder) {}

    EsTensorHolder CreateInput(int64_t index, const char *name = nullptr, const char *type = nullptr) {
        return EsCreateGraphInputWithDetails(builder_.get(), index, name, type, C_DT_FLOAT, C_FORMAT_ND, nullptr, 0);
    }
    EsTensorHolder CreateInput(int64_t index, const char *name, DataType type, Format format,
                               const std::vector<int64_t> &dims) {
        return EsCreateGraphInputWithDetails(builder_.get(), index, name, nullptr, static_cast<C_DataType>(type),
                                             static_cast<C_Format>(format), dims.data(), detail::Count(dims));
    }
    template <size_t Count>
    std::array<EsTensorHolder, Count> CreateInputs(size_t start = 0) {
        std::array<EsTensorHolder, Count> inputs;
        for (EsTensorHolder &input : inputs) input = CreateInput(static_cast<int64_t>(start++));
        return inputs;
    }
    std::vector<EsTensorHolder> CreateInputs(size_t count, size_t start = 0) {
        std::vector<EsTensorHolder> inputs(count);
        for (EsTensorHolder &input : inputs) input = CreateInput(static_cast<int64_t>(start++));
        return inputs;
    }
    EsTensorHolder CreateVariable(int32_t index, const char *name) {
        return EsCreateVariable(builder_.get(), index, name);
    }

    // Constants of the element type that T is.
    template <class T>
    EsTensorHolder CreateScalar(T value) {
        return CreateConst(std::vector<T>(1, value), {});
    }
    template <class T = int64_t>
    EsTensorHolder CreateVector(const std::vector<T> &values) {
        return CreateConst(values, {detail::Count(values)});
    }
    template <class T = int64_t>
    EsTensorHolder CreateConst(const std::vector<T> &values, const std::vector<int64_t> &dims) {
        return CreateConst(values, dims, TypeOf<T>());
    }

    // Constants and tensors whose bytes are those of `values`, such as uint16_t for DT_FLOAT16.
    template <class T>
    EsTensorHolder CreateConst(const std::vector<T> &values, const std::vector<int64_t> &dims, DataType type,
                               Format format = FORMAT_ND) {
        const std::unique_ptr<Tensor> tensor = CreateTensor(values, dims, type, format);
        if (!tensor) return nullptr;
        return EsCreateConstV2(builder_.get(), tensor->GetData(), dims.data(), detail::Count(dims),
                               static_cast<C_DataType>(type), static_cast<C_Format>(format));
    }
    template <class T>
    EsTensorHolder CreateConstV2(const std::vector<T> &values, const std::vector<int64_t> &dims, DataType type,
                                 Format format = FORMAT_ND) {
        return CreateConst(values, dims, type, format);
    }
    // Null if the bytes do not fit the shape and the type.
    template <class T>
    std::unique_ptr<Tensor> CreateTensor(const std::vector<T> &values, const std::vector<int64_t> &dims, DataType type,
                                         Format format = FORMAT_ND) {
        TensorDesc desc(Shape(dims), format, type);
        desc.SetOriginShape(Shape(dims));
        desc.SetOriginFormat(format);
        std::unique_ptr<Tensor> tensor(
            new Tensor(desc, reinterpret_cast<const uint8_t *>(values.data()), values.size() * sizeof(T)));
        if (tensor->IsValid() != GRAPH_SUCCESS) tensor.reset();
        return tensor;
    }
    std::unique_ptr<Tensor> CreateTensor(const std::vector<bool> &values, const std::vector<int64_t> &dims,
                                         DataType type, Format format = FORMAT_ND) {
        return CreateTensor(std::vector<uint8_t>(values.begin(), values.end()), dims, type, format);
    }
    std::unique_ptr<Tensor> CreateBoolTensor(const std::vector<bool> &values, const std::vector<int64_t> &dims,
                                             Format format = FORMAT_ND) {
        return CreateTensor(values, dims, DT_BOOL, format);
    }

    template <class T, class = detail::IfInteger<T>>
    Status SetAttr(const char *name, T value) {
        return EsSetInt64AttrForGraph(builder_.get(), name, static_cast<int64_t>(value));
    }
    Status SetAttr(const char *name, const char *value) { return EsSetStringAttrForGraph(builder_.get(), name, value); }
    Status SetAttr(const char *name, bool value) { return EsSetBoolAttrForGraph(builder_.get(), name, value); }

    static int64_t SetOutput(const EsTensorHolder &output, int64_t index) {
        return EsSetGraphOutput(output.GetCTensorHolder(), index);
    }

    // Null after a failure. Item i of `outputs` is output i.
    std::unique_ptr<Graph> BuildAndReset(const std::vector<EsTensorHolder> &outputs = {}) {
        int64_t index = 0;
        for (const EsTensorHolder &output : outputs) {
            if (output.GetCTensorHolder() && EsGetOwnerBuilder(output.GetCTensorHolder()) != builder_.get()) {
                GeFail("an output belongs to another builder");
                return nullptr;
            }
            if (SetOutput(output, index++) != 0) return nullptr;
        }
        return std::unique_ptr<Graph>(reinterpret_cast<Graph *>(EsBuildGraphAndReset(builder_.get())));
    }

    EsCGraphBuilder *GetCGraphBuilder() const { return builder_.get(); }

private:
    template <class T>
    static DataType TypeOf() {
        static_assert(std::is_arithmetic<T>::value, "a constant holds numbers");
        if (std::is_same<T, bool>::value) return DT_BOOL;
        if (std::is_floating_point<T>::value) return sizeof(T) == 4 ? DT_FLOAT : DT_DOUBLE;
        const DataType types[2][4] = {{DT_UINT8, DT_UINT16, DT_UINT32, DT_UINT64},
                                      {DT_INT8, DT_INT16, DT_INT32, DT_INT64}};
        return types[std::is_signed<T>::value][__builtin_ctz(sizeof(T))];
    }

    std::unique_ptr<EsCGraphBuilder, void (*)(EsCGraphBuilder *)> builder_;
};
} // namespace es
} // namespace ge

#endif
