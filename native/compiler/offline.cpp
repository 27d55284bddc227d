// Inferring, dumping, parsing and building: each is one question to the compiler.
#include <algorithm>

#include "../graph/prototypes.h"
#include "global_options.h"

using namespace ge::core;

const GraphBody &ge::core::compilable(const GeGraph *handle) {
    const GraphBody &graph = valid_graph_in(handle);
    std::vector<const GraphBody *> graphs = {&graph};
    for (const GraphBody *inner : all_subgraphs(graph)) graphs.push_back(inner);
    for (const GraphBody *each : graphs)
        for (const auto &[call, why] : each->faults)
            if (call != "SetInputs") fail(call, " on ", each->label(), " has failed: ", why);
    if (graph.nodes.empty()) fail(graph.label(), " has no nodes");
    return graph;
}

namespace {
// Never destroyed, since a program may finalize from a destructor of its own.
GlobalOptions &build_options() {
    static auto *options = new GlobalOptions();
    return *options;
}

// The node alone, fed by its constants, and otherwise by inputs of what is known.
GraphRef graph_around(const Node &node) {
    GraphRef graph = create<GraphBody>();
    const NodeRef copy = copy_node(node);
    graph->name = node.name;
    insert(*graph, *copy);
    for (Slot &slot : copy->subgraphs)
        if (const GraphRef inner = slot.builder ? slot.builder() : slot.graph ? hold(*slot.graph) : nullptr)
            set_subgraph(*copy, slot, *copy_graph(*inner));
    const std::vector<std::string> optional = find_strings(node.attrs, "_opt_input");
    int64_t index = 0;
    for (size_t i = 0; i < node.inputs.size(); i++) {
        const Port &input = node.inputs[i];
        const Node *source = input.source.node;
        if (!source && !input.descriptor.is_set() && std::count(optional.begin(), optional.end(), input.name)) continue;
        const bool is_constant = source && source->constant();
        const NodeRef feed =
            new_node(join(node.name, "/", input.name, "/", i), *prototype_of(is_constant ? "Const" : "Data"));
        if (is_constant) {
            feed->attrs["value"] = source->attrs.at("value");
        } else {
            const Port *described = &input;
            if (source && !input.descriptor.is_set()) described = &source->outputs[input.source.port];
            if (source && !described->descriptor.is_set() && source->is_input() && !source->inputs.empty())
                described = source->inputs.data();
            feed->outputs[0].descriptor = described->descriptor;
            feed->attrs["index"] = int_attribute(index++);
        }
        insert(*graph, *feed);
        connect(*copy, i, {feed.get(), 0});
    }
    return graph;
}

void infer(Node &node) {
    if (node.is_input() || node.type == "Variable") {
        if (!node.inputs.empty() && !node.outputs.empty() && node.inputs[0].descriptor.is_set())
            node.outputs[0].descriptor = node.inputs[0].descriptor;
        return;
    }
    Reply reply = borrow_helper()->ask(Request("infer").graph(*graph_around(node)));
    for (Port &output : node.outputs) {
        const Descriptor inferred = reply.tensor().descriptor;
        output.descriptor.shape = output.descriptor.origin_shape = inferred.shape;
        output.descriptor.data_type = inferred.data_type;
        if (output.descriptor.format != inferred.format)
            output.descriptor.format = output.descriptor.origin_format = inferred.format;
    }
}

GeStatus parse(const char *verb, GeFramework framework, std::string_view model, GeOptions options, GeGraph *graph) {
    return status_of([&] {
        GraphRef &result = given(graph, "the graph").value;
        result = borrow_helper()
                     ->ask(Request(verb).text(join(int{framework})).bytes(model).text(option_text(options)))
                     .graph();
    });
}
} // namespace

GeStatus GeNodeInfer(GeNode *node) {
    return status_of([&] { infer(node_in(node)); });
}

GeBytes *GeGraphDump(const GeGraph *graph, int32_t format) {
    return value_of([&] {
        const GraphBody &dumped = valid_graph_in(graph);
        return new GeBytes(borrow_helper()->ask(Request("dump").integers({format}).graph(dumped)).bytes());
    });
}

GeStatus GeGraphDumpToFile(const GeGraph *graph, int32_t format, const char *suffix) {
    return status_of([&] {
        const GraphBody &dumped = valid_graph_in(graph);
        borrow_helper()->ask(
            Request("dump_to_file").integers({format}).text(text_of(suffix, "the suffix")).graph(dumped));
    });
}

GeStatus GeParseFile(GeFramework framework, const char *path, GeOptions options, GeGraph *graph) {
    if (!path) return status_of([] { fail_null("the path"); });
    return parse("parse_file", framework, path, options, graph);
}

GeStatus GeParseBytes(GeFramework framework, const void *data, size_t size, GeOptions options, GeGraph *graph) {
    if (!data || size > PTRDIFF_MAX) return status_of([] { fail_null("the model's data"); });
    return parse("parse_bytes", framework, {static_cast<const char *>(data), size}, options, graph);
}

GeStatus GeBuildInitialize(GeOptions options) {
    return status_of([&] { build_options().initialize(options); });
}

void GeBuildFinalize() {
    status_of([] { build_options().finalize(); });
}

GeBytes *GeBuildModel(const GeGraph *graph, GeOptions options) {
    return value_of([&] {
        Request request("build");
        request.text(build_options().get().value_or("")).text(option_text(options)).graph(compilable(graph));
        return new GeBytes(borrow_helper()->ask(request).bytes());
    });
}

GeStatus GeSaveModel(const char *path, const void *data, size_t size) {
    return status_of([&] {
        const std::string stem = text_of(path, "the path");
        if (stem.empty() || stem.back() == '/') fail("the path must be a file's name without .om, not '", stem, "'");
        if (!data || size == 0 || size > PTRDIFF_MAX) fail("the model's buffer is empty");
        replace_file(stem + ".om", {{static_cast<const char *>(data), size}});
    });
}
