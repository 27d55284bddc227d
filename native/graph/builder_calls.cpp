// Adding an operator to a builder, from its prototype and the arguments of its generated function.
#include "builder.h"

using namespace ge::core;

namespace {
struct Parameter {
    template <class T>
    std::vector<T> items() const {
        return array_of(static_cast<const T *>(argument.items), argument.count, role().c_str());
    }
    std::string role() const { return join("'", declared.name, "'"); }

    const Declaration &declared;
    const EsArgument &argument;
};

std::vector<Parameter> bind_parameters(const Prototype &prototype, const EsArgument *arguments, size_t count) {
    std::vector<Parameter> parameters;
    size_t expected = 0;
    checked_count(arguments, static_cast<int64_t>(count), "the arguments");
    for (const Declaration &each : prototype.parts)
        if (each.part != GE_PART_OUTPUT && each.is_in_ge && expected++ < count)
            parameters.push_back({each, arguments[expected - 1]});
    if (expected != count) fail("it takes ", expected, " arguments, not ", count);
    return parameters;
}

// A call consumes its graphs and tensors even if it fails, and each once even if it is given twice.
class Consumed {
public:
    explicit Consumed(const std::vector<Parameter> &parameters) {
        for (const Parameter &each : parameters) {
            if (!each.argument.items || each.argument.count < 0) continue;
            if (each.declared.part == GE_PART_GRAPH || each.declared.part == GE_PART_DYNAMIC_GRAPH)
                for (EsCGraph *graph : each.items<EsCGraph *>()) objects_.try_emplace(graph, graph, destroy_graph);
            if (each.declared.kind == GE_TENSOR)
                for (EsCTensor *tensor : each.items<EsCTensor *>())
                    objects_.try_emplace(tensor, tensor, destroy_tensor);
        }
    }

private:
    static void destroy_graph(void *graph) { EsDestroyGraph(static_cast<EsCGraph *>(graph)); }
    static void destroy_tensor(void *tensor) { EsDestroyEsCTensor(static_cast<EsCTensor *>(tensor)); }

    std::map<void *, std::unique_ptr<void, void (*)(void *)>> objects_;
};

bool is_input_part(GePart part) {
    return part == GE_PART_INPUT || part == GE_PART_OPTIONAL_INPUT || part == GE_PART_DYNAMIC_INPUT;
}

EsCGraphBuilder &builder_of(EsCGraphBuilder *builder, const std::vector<Parameter> &parameters) {
    for (const Parameter &each : parameters)
        if (is_input_part(each.declared.part))
            for (const EsCTensorHolder *holder : each.items<EsCTensorHolder *>()) {
                if (!holder && each.declared.part != GE_PART_OPTIONAL_INPUT)
                    fail_null(("the input " + each.role()).c_str());
                if (holder && !builder) builder = holder->builder;
            }
    return open_builder(builder);
}

// Null for a tensor that is left out.
AttributePtr attribute_from(const Parameter &parameter) {
    auto value = std::make_shared<Attribute>(parameter.declared.kind, parameter.declared.is_list);
    const std::string role = parameter.role();
    switch (value->kind) {
    case GE_INT:
        for (const int64_t item : parameter.items<int64_t>()) value->add(item);
        break;
    case GE_TYPE:
        for (const C_DataType item : parameter.items<C_DataType>()) value->add(item);
        break;
    case GE_BOOL:
        for (const char item : parameter.items<char>()) value->items.emplace_back(1, item ? '\1' : '\0');
        break;
    case GE_FLOAT:
        for (const float item : parameter.items<float>())
            value->items.emplace_back(reinterpret_cast<const char *>(&item), sizeof item);
        break;
    case GE_STRING:
        for (const char *item : parameter.items<const char *>()) value->items.push_back(text_of(item, role.c_str()));
        break;
    case GE_INTS:
        for (const int64_t *row : parameter.items<const int64_t *>()) {
            const int64_t length = (&given(parameter.argument.lengths, role.c_str()))[value->count()];
            const size_t bytes = checked_count(row, length, role.c_str()) * sizeof *row;
            value->items.emplace_back(std::string_view(reinterpret_cast<const char *>(row), bytes));
        }
        break;
    default:
        for (EsCTensor *item : parameter.items<EsCTensor *>()) {
            if (!item && !value->is_list) return nullptr;
            value->tensors.push_back(
                given(reinterpret_cast<ge::Tensor *>(item), role.c_str()).GetHandle()->value.clone());
        }
    }
    if (!value->holds(value->kind, value->is_list)) fail(role, " takes one value");
    return value;
}

size_t dynamic_output_count(const Parameter &parameter) {
    const int64_t count = parameter.items<int64_t>().at(0);
    if (count < 0) fail("the number of ", parameter.role(), " cannot be ", count);
    return static_cast<size_t>(count);
}

EsCTensorHolder **call_operator(const Prototype &prototype, EsCGraphBuilder *named,
                                const std::vector<Parameter> &parameters) {
    EsCGraphBuilder &builder = builder_of(named, parameters);
    const NodeRef node = new_node("", prototype);
    std::vector<Output> sources;
    std::vector<GraphBody *> subgraphs;
    for (const Parameter &each : parameters) {
        const GePart part = each.declared.part;
        if (is_input_part(part)) {
            const auto holders = each.items<EsCTensorHolder *>();
            if (part == GE_PART_DYNAMIC_INPUT)
                add_dynamic(*node, GE_INPUT, each.declared.name, holders.size(), sources.size());
            for (EsCTensorHolder *holder : holders) {
                if (holder) producer_in(builder, holder);
                sources.push_back(holder ? output_of(holder) : Output());
            }
        } else if (part == GE_PART_DYNAMIC_OUTPUT) {
            add_dynamic(*node, GE_OUTPUT, each.declared.name, dynamic_output_count(each));
        } else if (part != GE_PART_ATTR) {
            const auto graphs = each.items<EsCGraph *>();
            if (part == GE_PART_DYNAMIC_GRAPH) add_dynamic(*node, GE_NODE_ITSELF, each.declared.name, graphs.size());
            for (EsCGraph *graph : graphs)
                subgraphs.push_back(
                    &valid_graph_in(given(reinterpret_cast<ge::Graph *>(graph), each.role().c_str()).GetHandle()));
        } else if (const AttributePtr value = attribute_from(each)) {
            // As in GE, one that equals its default is not stored.
            if (!each.declared.has_default || value->items != each.declared.default_value()->items)
                node->attrs[each.declared.name] = value;
        }
    }
    if (sources.size() != node->inputs.size() || subgraphs.size() != node->subgraphs.size())
        fail("only a dynamic input or subgraph takes a list");
    if (const TensorData *value = node->constant()) node->outputs[0].descriptor = value->descriptor;
    // Nothing has changed so far, so that a call that fails leaves no trace.
    for (size_t i = 0; i < subgraphs.size(); i++) set_subgraph(*node, node->subgraphs[i], *subgraphs[i]);
    for (size_t i = 0; i < sources.size(); i++) connect(*node, i, sources[i]);
    return builder.add(*node);
}
} // namespace

EsCTensorHolder **EsCallOperator(const char *type, EsCGraphBuilder *builder, const EsArgument *arguments,
                                 size_t count) {
    return value_of([&] {
        const Prototype *prototype = prototype_of(text_of(type, "the operator's type"));
        if (!prototype) fail("there is no operator of the type '", type, "'");
        try {
            const std::vector<Parameter> parameters = bind_parameters(*prototype, arguments, count);
            const Consumed consumed(parameters);
            return call_operator(*prototype, builder, parameters);
        } catch (const Error &error) {
            throw Error(error.status, join(type, ": ", error.what()));
        }
    });
}
