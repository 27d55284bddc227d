// The builder's functions, but for those of the operators.
#include "builder.h"

#include "files.h"

using namespace ge::core;

namespace ge::core {
EsCGraphBuilder &open_builder(EsCGraphBuilder *builder) {
    if (given(builder, "the builder").is_built)
        fail(builder->graph->label(), " has been built: a builder serves only once");
    return *builder;
}

EsCTensorHolder &open_holder(EsCTensorHolder *holder) {
    open_builder(given(holder, "a tensor holder").builder);
    return *holder;
}

Node &producer_in(const EsCGraphBuilder &builder, EsCTensorHolder *holder) {
    if (open_holder(holder).builder != &builder) fail(holder->node->label(), " belongs to another builder");
    return *holder->node;
}

Output output_of(EsCTensorHolder *holder) {
    if (open_holder(holder).port >= holder->node->outputs.size()) fail(holder->node->label(), " has no output");
    return {holder->node, holder->port};
}
} // namespace ge::core

EsCTensorHolder **EsCGraphBuilder::add(Node &node) {
    while (node.name.empty())
        if (std::string name = join(node.type, "_", serial++); !graph->find(name)) node.name = std::move(name);
    insert(*graph, node);
    const ge::GNode producer(ge::detail::Adopt(), node_handle(&node));
    std::vector<EsCTensorHolder *> &result = results.emplace_back();
    for (size_t port = 0; port < std::max<size_t>(node.outputs.size(), 1); port++)
        result.push_back(&holders.emplace_back(EsCTensorHolder{this, &node, port, producer}));
    return result.data();
}

namespace {
int32_t checked_type(C_DataType type) {
    if (type < 0 || type >= C_DT_MAX || type == C_DT_UINT8 + 1) fail("no data type has the number ", int32_t{type});
    return type;
}

int32_t checked_format(C_Format format) {
    if (format < 0 || (format & 0xFF) >= C_FORMAT_END) fail("no format has the number ", int32_t{format});
    return format;
}

Dims checked_shape(const int64_t *dims, int64_t rank) {
    Dims shape = array_of(dims, rank, "the shape");
    for (const int64_t size : shape)
        if (size < ge::UNKNOWN_DIM_NUM) fail("a shape cannot have the size ", size);
    return shape;
}

Descriptor checked_descriptor(const int64_t *dims, int64_t rank, C_DataType type, C_Format format) {
    return describe(checked_shape(dims, rank), checked_type(type), checked_format(format));
}

TensorData copied_tensor(const void *data, const int64_t *dims, int64_t rank, C_DataType type, C_Format format) {
    const Descriptor descriptor = checked_descriptor(dims, rank, type, format);
    return {descriptor, Buffer::copy_of(data, descriptor.bytes())};
}

EsCTensor *attribute_tensor(TensorData data) {
    const ge::Tensor tensor(ge::detail::Adopt(), new GeTensor(std::move(data)));
    return reinterpret_cast<EsCTensor *>(new ge::Tensor(tensor));
}

// An input node describes its tensor at both of its ports.
template <class Edit>
uint32_t edit_descriptor(EsCTensorHolder *holder, const Edit &edit) {
    return status_of([&] {
        const Output output = output_of(holder);
        edit(output.node->outputs[output.port].descriptor);
        if (output.node->is_input()) edit(output.node->inputs[0].descriptor);
    });
}

AttributePtr attribute_of(int64_t value) { return int_attribute(value); }
AttributePtr attribute_of(bool value) { return bool_attribute(value); }
AttributePtr attribute_of(const char *value) { return string_attribute(text_of(value, "the attribute's value")); }

template <class T>
uint32_t set_for_graph(EsCGraphBuilder *builder, const char *name, T value) {
    return status_of([&] { set_attribute(open_builder(builder).graph->attrs, name, attribute_of(value)); });
}

template <class T>
uint32_t set_for_node(EsCTensorHolder *holder, const char *name, T value) {
    return status_of([&] { set_attribute(open_holder(holder).node->attrs, name, attribute_of(value)); });
}

template <class T>
uint32_t set_for_tensor(EsCTensorHolder *holder, const char *name, T value) {
    return status_of([&] {
        const Output output = output_of(holder);
        set_attribute(output.node->outputs[output.port].descriptor.attrs, name, attribute_of(value));
    });
}

void check_gapless(const char *role, size_t count, int64_t highest) {
    if (highest != static_cast<int64_t>(count) - 1)
        fail("the ", role, " indexes must run from 0 without gaps, but ", count, " of them reach ", highest);
}
} // namespace

EsCGraphBuilder *EsCreateGraphBuilder(const char *name) {
    return value_of([&] {
        auto builder = std::make_unique<EsCGraphBuilder>();
        builder->graph = create<GraphBody>();
        builder->graph->name = name ? name : "graph";
        return builder.release();
    });
}

void EsDestroyGraphBuilder(EsCGraphBuilder *builder) { delete builder; }

EsCTensorHolder *EsCreateGraphInput(EsCGraphBuilder *builder, int64_t index) {
    return EsCreateGraphInputWithDetails(builder, index, nullptr, nullptr, C_DT_FLOAT, C_FORMAT_ND, nullptr, 0);
}

EsCTensorHolder *EsCreateInput(EsCGraphBuilder *builder, int64_t index) { return EsCreateGraphInput(builder, index); }

EsCTensorHolder *EsCreateGraphInputWithDetails(EsCGraphBuilder *builder, int64_t index, const char *name,
                                               const char *type, C_DataType data_type, C_Format format,
                                               const int64_t *dims, int64_t dim_num) {
    return value_of([&] {
        EsCGraphBuilder &own = open_builder(builder);
        if (index < 0 || own.input_indexes.count(index))
            fail("the input index ", index, " is ", index < 0 ? "negative" : "already in use");
        const NodeRef node = new_node(name && *name ? name : join("input_", index), *prototype_of("Data"));
        if (type) node->type = type;
        if (!node->is_input()) fail("an input is Data, RefData, AippData or AnyData, not '", node->type, "'");
        node->attrs["index"] = int_attribute(index);
        node->inputs[0].descriptor = node->outputs[0].descriptor = checked_descriptor(dims, dim_num, data_type, format);
        EsCTensorHolder *holder = *own.add(*node);
        own.input_indexes.insert(index);
        return holder;
    });
}

EsCTensorHolder *EsCreateVariable(EsCGraphBuilder *builder, int32_t index, const char *name) {
    return value_of([&] {
        const NodeRef node = new_node(name ? name : "", *prototype_of("Variable"));
        if (index < 0) fail("the index of a variable cannot be ", index);
        node->attrs["index"] = int_attribute(index);
        return *open_builder(builder).add(*node);
    });
}

EsCTensorHolder *EsCreateConstV2(EsCGraphBuilder *builder, const void *data, const int64_t *dims, int64_t dim_num,
                                 C_DataType data_type, C_Format format) {
    return value_of([&] {
        EsCGraphBuilder &own = open_builder(builder);
        const NodeRef node = new_node("", *prototype_of("Const"));
        TensorData value = copied_tensor(data, dims, dim_num, data_type, format);
        node->outputs[0].descriptor = value.descriptor;
        node->attrs["value"] = tensor_attribute(std::move(value));
        return *own.add(*node);
    });
}

#define CONSTANT_FUNCTIONS(Name, Element, data_type)                                                         \
    EsCTensorHolder *EsCreateConst##Name(EsCGraphBuilder *builder, const Element *data, const int64_t *dims, \
                                         int64_t dim_num) {                                                  \
        return EsCreateConstV2(builder, data, dims, dim_num, data_type, C_FORMAT_ND);                        \
    }                                                                                                        \
    EsCTensorHolder *EsCreateVector##Name(EsCGraphBuilder *builder, const Element *data, int64_t count) {    \
        return EsCreateConst##Name(builder, data, &count, 1);                                                \
    }                                                                                                        \
    EsCTensorHolder *EsCreateScalar##Name(EsCGraphBuilder *builder, Element value) {                         \
        return EsCreateConst##Name(builder, &value, nullptr, 0);                                             \
    }
CONSTANT_FUNCTIONS(Int64, int64_t, C_DT_INT64)
CONSTANT_FUNCTIONS(Int32, int32_t, C_DT_INT32)
CONSTANT_FUNCTIONS(UInt64, uint64_t, C_DT_UINT64)
CONSTANT_FUNCTIONS(UInt32, uint32_t, C_DT_UINT32)
CONSTANT_FUNCTIONS(Float, float, C_DT_FLOAT)

uint32_t EsSetWeaklyTyped(EsCTensorHolder *constant) {
    return status_of([&] {
        Node &node = *open_holder(constant).node;
        if (!node.constant()) fail(node.label(), " is no constant");
        node.attrs["_python_value"] = node.attrs.at("value"); // as Python's builder marks its numbers
    });
}

uint32_t EsSetDataType(EsCTensorHolder *tensor, C_DataType data_type) {
    return edit_descriptor(tensor, [&](Descriptor &descriptor) { descriptor.data_type = checked_type(data_type); });
}

uint32_t EsSetFormat(EsCTensorHolder *tensor, C_Format format) {
    return edit_descriptor(
        tensor, [&](Descriptor &descriptor) { descriptor.format = descriptor.origin_format = checked_format(format); });
}

uint32_t EsSetShape(EsCTensorHolder *tensor, const int64_t *dims, int64_t dim_num) {
    return edit_descriptor(tensor, [&](Descriptor &descriptor) {
        descriptor.shape = descriptor.origin_shape = checked_shape(dims, dim_num);
    });
}

uint32_t EsSetOriginSymbolShape(EsCTensorHolder *tensor, const char *const *shape, int64_t dim_num) {
    return edit_descriptor(tensor, [&](Descriptor &descriptor) {
        std::vector<std::string> sizes;
        for (const char *size : array_of(shape, dim_num, "the shape"))
            if (sizes.emplace_back(text_of(size, "a size of the shape")).empty()) fail("a size of the shape is empty");
        descriptor.symbols = std::move(sizes);
    });
}

#define ATTRIBUTE_FUNCTIONS(Name, Value)                                                          \
    uint32_t EsSet##Name##AttrForGraph(EsCGraphBuilder *builder, const char *name, Value value) { \
        return set_for_graph(builder, name, value);                                               \
    }                                                                                             \
    uint32_t EsSet##Name##AttrForTensor(EsCTensorHolder *tensor, const char *name, Value value) { \
        return set_for_tensor(tensor, name, value);                                               \
    }                                                                                             \
    uint32_t EsSet##Name##AttrForNode(EsCTensorHolder *tensor, const char *name, Value value) {   \
        return set_for_node(tensor, name, value);                                                 \
    }
ATTRIBUTE_FUNCTIONS(Int64, int64_t)
ATTRIBUTE_FUNCTIONS(String, const char *)
ATTRIBUTE_FUNCTIONS(Bool, bool)

uint32_t EsAddControlEdge(EsCTensorHolder *tensor, EsCTensorHolder *const *sources, int64_t count) {
    return status_of([&] {
        const EsCTensorHolder &then = open_holder(tensor);
        std::vector<Node *> earlier;
        for (EsCTensorHolder *source : array_of(sources, count, "the sources"))
            earlier.push_back(&producer_in(*then.builder, source));
        for (Node *first : earlier) add_control_edge(*first, *then.node);
    });
}

EsCGraphBuilder *EsGetOwnerBuilder(EsCTensorHolder *tensor) {
    return value_of([&] { return given(tensor, "the tensor holder").builder; });
}

EsCNode *EsGetProducer(EsCTensorHolder *tensor) {
    return value_of([&] { return reinterpret_cast<EsCNode *>(&given(tensor, "the tensor holder").producer); });
}

int32_t EsGetProducerOutIndex(const EsCTensorHolder *tensor) {
    return value_of([&] { return static_cast<int32_t>(given(tensor, "the tensor holder").port); }, -1);
}

EsCTensor *EsCreateEsCTensor(const void *data, const int64_t *dims, int64_t dim_num, C_DataType data_type,
                             C_Format format) {
    return value_of([&] { return attribute_tensor(copied_tensor(data, dims, dim_num, data_type, format)); });
}

EsCTensor *EsCreateEsCTensorFromFile(const char *path, const int64_t *dims, int64_t dim_num, C_DataType data_type,
                                     C_Format format) {
    return value_of([&] {
        const Descriptor descriptor = checked_descriptor(dims, dim_num, data_type, format);
        return attribute_tensor({descriptor, read_file(text_of(path, "the path"), descriptor.bytes())});
    });
}

void EsDestroyEsCTensor(EsCTensor *tensor) { delete reinterpret_cast<ge::Tensor *>(tensor); }

uint32_t EsSetGraphOutput(EsCTensorHolder *tensor, int64_t index) {
    return status_of([&] {
        const Output output = output_of(tensor);
        if (index < 0 || !tensor->builder->outputs.emplace(index, output).second)
            fail("the output index ", index, " is ", index < 0 ? "negative" : "already in use");
    });
}

EsCGraph *EsBuildGraphAndReset(EsCGraphBuilder *builder) {
    return value_of([&] {
        EsCGraphBuilder &own = open_builder(builder);
        if (!own.input_indexes.empty()) check_gapless("input", own.input_indexes.size(), *own.input_indexes.rbegin());
        if (!own.outputs.empty()) check_gapless("output", own.outputs.size(), own.outputs.rbegin()->first);
        std::vector<Output> outputs;
        outputs.reserve(own.outputs.size());
        for (const auto &entry : own.outputs) outputs.push_back(entry.second);
        set_outputs(*own.graph, outputs);
        own.is_built = own.graph->is_valid = true;
        const ge::Graph graph(ge::detail::Adopt(), new GeGraph(own.graph));
        return reinterpret_cast<EsCGraph *>(new ge::Graph(graph));
    });
}

void EsDestroyGraph(EsCGraph *graph) { delete reinterpret_cast<ge::Graph *>(graph); }

GeGraph *EsGetGraphHandle(EsCGraph *graph) {
    return value_of([&] { return given(reinterpret_cast<ge::Graph *>(graph), "the graph").GetHandle(); });
}
