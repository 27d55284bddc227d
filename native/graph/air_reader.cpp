// From an .air file to a graph.
#include <charconv>
#include <set>
#include <unordered_set>

#include "air.h"
#include "files.h"
#include "prototypes.h"

namespace ge::core {
namespace {
constexpr size_t kDeepestNesting = 100;

bool is_control_reference(std::string_view reference) {
    return reference.size() >= 3 && reference.substr(reference.size() - 3) == ":-1";
}

Node *node_of_reference(const GraphBody &graph, std::string_view reference) {
    const size_t colon = reference.rfind(':');
    return colon == std::string_view::npos ? nullptr : graph.find(std::string(reference.substr(0, colon)));
}

Output output_of_reference(const GraphBody &graph, std::string_view reference) {
    Output output = {node_of_reference(graph, reference)};
    const char *end = reference.data() + reference.size();
    const auto parsed = std::from_chars(reference.data() + (reference.rfind(':') + 1), end, output.port);
    if (!output.node || parsed.ec != std::errc() || parsed.ptr != end || output.port >= output.node->outputs.size())
        fail("an edge comes from '", reference, "', which is no output of a node of ", graph.label());
    return output;
}

// Tables that make no sense stay among the attributes.
void name_ports(std::vector<Port> &ports, const std::string &table, Attributes &attrs) {
    const std::vector<std::string> names = find_strings(attrs, table + "_key");
    const Dims places = find_ints(attrs, table + "_value");
    const std::set<int64_t> distinct(places.begin(), places.end());
    if (names.empty() || names.size() != places.size() || names.size() != distinct.size()) return;
    if (*distinct.begin() < 0 || static_cast<size_t>(*distinct.rbegin()) >= ports.size()) return;
    for (size_t i = 0; i < names.size(); i++) ports[static_cast<size_t>(places[i])].name = names[i];
    attrs.erase(table + "_key");
    attrs.erase(table + "_value");
}

using References = std::vector<std::string_view>;

NodeRef decode_node(std::string_view message, const Buffer &whole, References &edges) {
    NodeRef node = create<Node>();
    size_t data_edges = 0;
    for (const Field &field : fields_of(message)) {
        switch (field.number) {
        case op_def::kName: node->name = field.bytes(); break;
        case op_def::kType: node->type = field.bytes(); break;
        case op_def::kInput: data_edges += !is_control_reference(edges.emplace_back(field.bytes())); break;
        case op_def::kAttr: decode_attribute_entry(field.bytes(), whole, node->attrs); break;
        case op_def::kInputDesc: node->inputs.push_back({"", decode_descriptor(field.bytes(), whole)}); break;
        case op_def::kOutputDesc: node->outputs.push_back({"", decode_descriptor(field.bytes(), whole)}); break;
        case op_def::kSubgraph: node->subgraphs.push_back({"", nullptr, std::string(field.bytes())}); break;
        default: node->undecoded += field.encoded;
        }
        if (std::max({data_edges, node->inputs.size(), node->outputs.size()}) > kMostPorts)
            fail(node->label(), " has more than ", kMostPorts, " ports");
    }
    if (node->inputs.size() < data_edges) node->inputs.resize(data_edges);
    name_ports(node->inputs, "_input_name", node->attrs);
    name_ports(node->outputs, "_output_name", node->attrs);
    for (size_t i = 0; i < node->subgraphs.size(); i++) node->subgraphs[i].role = role_of_subgraph(node->type, i);
    return node;
}

void connect_node(Node &node, const References &edges) {
    size_t input = 0;
    for (const std::string_view reference : edges) {
        if (!is_control_reference(reference))
            connect(node, input++, reference.empty() ? Output() : output_of_reference(*node.graph, reference));
        else if (Node *first = node_of_reference(*node.graph, reference))
            add_control_edge(*first, node);
        else
            fail(node.label(), " has a control edge from '", reference, "', which is no node of its graph");
    }
}

GraphRef decode_graph(std::string_view message, const Buffer &whole) {
    GraphRef graph = create<GraphBody>();
    graph->is_valid = true;
    References inputs, outputs;
    std::vector<References> edges;
    for (const Field &field : fields_of(message)) {
        switch (field.number) {
        case graph_def::kName: graph->name = field.bytes(); break;
        case graph_def::kInput: inputs.push_back(field.bytes()); break;
        case graph_def::kOutput: outputs.push_back(field.bytes()); break;
        case graph_def::kOp: insert(*graph, *decode_node(field.bytes(), whole, edges.emplace_back())); break;
        case graph_def::kAttr: decode_attribute_entry(field.bytes(), whole, graph->attrs); break;
        default: graph->undecoded += field.encoded;
        }
    }
    for (size_t i = 0; i < edges.size(); i++) connect_node(*graph->nodes[i], edges[i]);

    // A file may give its inputs and outputs only in these lists.
    for (size_t index = 1; index < inputs.size(); index++) // 0 is the default
        if (Node *input = node_of_reference(*graph, inputs[index]); input && input->is_input())
            input->attrs.emplace("index", int_attribute(static_cast<int64_t>(index)));
    if (!outputs.empty() && !graph->net_output()) {
        std::vector<Output> sources;
        for (const std::string_view reference : outputs) sources.push_back(output_of_reference(*graph, reference));
        set_outputs(*graph, sources);
    }
    return graph;
}

// How deep subgraphs nest in it, counting itself. `depths` has 0 for the graphs around it.
size_t check_nesting(const GraphBody &graph, size_t level, std::unordered_map<const GraphBody *, size_t> &depths) {
    if (const auto [known, is_new] = depths.emplace(&graph, 0); !is_new) {
        if (known->second == 0) fail("the subgraph '", graph.name, "' contains itself");
        return known->second;
    }
    size_t deepest = 0;
    for (const Node *node : graph.nodes)
        for (const Slot &slot : node->subgraphs)
            if (slot.graph && level <= kDeepestNesting)
                deepest = std::max(deepest, check_nesting(*slot.graph, level + 1, depths));
    if (level + deepest > kDeepestNesting) fail("its subgraphs nest more than ", kDeepestNesting, " deep");
    return depths[&graph] = deepest + 1;
}

void link_subgraphs(const std::vector<GraphRef> &graphs) {
    GraphBody &root = *graphs[0];
    std::unordered_map<std::string, GraphBody *> by_name;
    for (size_t i = 1; i < graphs.size(); i++) {
        unite(root, *graphs[i]);
        if (!by_name.emplace(graphs[i]->name, graphs[i].get()).second)
            fail("two subgraphs are named '", graphs[i]->name, "'");
    }
    std::unordered_set<GraphBody *> used;
    for (const GraphRef &graph : graphs)
        for (Node *node : graph->nodes)
            for (Slot &slot : node->subgraphs)
                if (const auto found = by_name.find(slot.missing); found != by_name.end()) {
                    slot = {slot.role, found->second};
                    used.insert(found->second);
                }
    std::unordered_map<const GraphBody *, size_t> depths;
    for (const GraphRef &graph : graphs) {
        check_nesting(*graph, 0, depths);
        if (graph != graphs[0] && !used.count(graph.get())) root.spare_subgraphs.push_back(graph.get());
    }
}

// `folder` is empty for a graph that comes from memory.
std::optional<Buffer> weight_from_file(Node &node, const std::string &folder) {
    const Attribute *found = find(node.attrs, "location", GE_STRING);
    const std::optional<int64_t> length = find_int(node.attrs, "length");
    if (!found || !length) return std::nullopt;
    const std::string location = found->items[0],
                      about = join("the weights of ", node.label(), " are in '", location, "'");
    if (folder.empty()) fail(about, ", beside the .air file: load that by its path");
    if (location[0] == '/' || join("/", location, "/").find("/../") != std::string::npos)
        fail(about, ", which is outside the model's folder");
    if (*length < 0) fail(about, ", with a negative length");
    node.attrs.erase("location");
    node.attrs.erase("length");
    return read_file(join(folder, "/", location), static_cast<size_t>(*length));
}

GraphRef decode_model(const Buffer &encoded, const WeightSource &source) {
    std::vector<GraphRef> graphs;
    std::string undecoded;
    Field name = {};
    for (const Field &field : fields_of(encoded.view())) {
        if (field.number == model_def::kGraph)
            graphs.push_back(decode_graph(field.bytes(), encoded));
        else if (field.number == model_def::kName && !field.bytes().empty())
            name = field;
        else
            undecoded += field.encoded;
    }
    if (graphs.empty()) fail("it is no .air model: it ", encoded.size ? "holds no graph" : "is empty");
    link_subgraphs(graphs);
    if (name.content != graphs[0]->name) undecoded += name.encoded;
    graphs[0]->undecoded_model = std::move(undecoded);
    for (Node *node : all_nodes(*graphs[0]))
        if (const TensorData *weight = node->constant(); weight && !weight->data.size)
            if (const auto bytes = source ? source(*node) : weight_from_file(*node, ""))
                node->attrs["value"] = tensor_attribute({weight->descriptor, *bytes});
    return graphs[0];
}
} // namespace

GraphRef decode_air(const Buffer &encoded, const std::string &label, const WeightSource &source) {
    try {
        return decode_model(encoded, source);
    } catch (const Damaged &) {
        fail(label, " is not an .air model, or is cut short or damaged (", encoded.size, " bytes)");
    } catch (const Error &error) {
        fail("cannot load ", label, ": ", error.what());
    }
}

GraphRef load_air(const std::string &path) {
    const std::string folder = folder_of(path);
    GraphRef graph =
        decode_air(read_file(path), join("'", path, "'"), [&](Node &node) { return weight_from_file(node, folder); });
    graph->folder = folder;
    return graph;
}
} // namespace ge::core
