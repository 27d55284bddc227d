#include "model.h"

#include <algorithm>
#include <unordered_set>

namespace ge::core {
namespace {
// From the back, where the latest edges are.
bool erase_one(std::vector<Node *> &nodes, const Node *node) {
    const auto found = std::find(nodes.rbegin(), nodes.rend(), node);
    if (found == nodes.rend()) return false;
    nodes.erase(std::next(found).base());
    return true;
}

Node &ensure_net_output(GraphBody &graph) {
    if (Node *end = graph.net_output()) return *end;
    const NodeRef end = create<Node>();
    end->type = "NetOutput";
    end->name = "NetOutput_" + graph.name;
    while (graph.find(end->name)) end->name += '_';
    insert(graph, *end);
    return *end;
}

std::vector<GraphBody *> direct_subgraphs(const std::vector<Node *> &nodes, const std::vector<GraphBody *> &spares) {
    std::vector<GraphBody *> graphs;
    for (const Node *node : nodes)
        for (const Slot &slot : node->subgraphs)
            if (slot.graph) graphs.push_back(slot.graph);
    graphs.insert(graphs.end(), spares.begin(), spares.end());
    return graphs;
}

std::vector<GraphBody *> with_nested(const std::vector<GraphBody *> &outermost) {
    std::vector<GraphBody *> found, pending(outermost.rbegin(), outermost.rend());
    std::unordered_set<GraphBody *> seen;
    while (!pending.empty()) {
        GraphBody *graph = pending.back();
        pending.pop_back();
        if (!seen.insert(graph).second) continue;
        found.push_back(graph);
        const auto inner = direct_subgraphs(graph->nodes, graph->spare_subgraphs);
        pending.insert(pending.end(), inner.rbegin(), inner.rend());
    }
    return found;
}
} // namespace

void unite(Member &a, Member &b) {
    Arena *into = a.arena, *from = b.arena;
    if (into == from) return;
    if (into->members.size() < from->members.size()) std::swap(into, from);
    const size_t needed = into->members.size() + from->members.size();
    if (needed > into->members.capacity()) into->members.reserve(2 * needed); // so that nothing below can fail
    for (auto &member : from->members) {
        member->arena = into;
        into->members.push_back(std::move(member));
    }
    from->members = decltype(from->members)();
    from->merged_into = into->shared_from_this();
}

const TensorData *Node::constant() const {
    const Attribute *value = type == "Const" || type == "Constant" ? find(attrs, "value", GE_TENSOR) : nullptr;
    return value ? value->tensors.data() : nullptr;
}

std::vector<Node *> Node::predecessors() const {
    std::vector<Node *> nodes = after;
    for (const Port &input : inputs)
        if (input.source.node) nodes.push_back(input.source.node);
    return nodes;
}

std::vector<Node *> Node::successors() const {
    std::vector<Node *> nodes = readers;
    nodes.insert(nodes.end(), before.begin(), before.end());
    return nodes;
}

Node *GraphBody::find(const std::string &node_name) const {
    const auto found = by_name.find(node_name);
    return found == by_name.end() ? nullptr : found->second;
}

Node *GraphBody::net_output() const {
    const auto found = std::find_if(nodes.rbegin(), nodes.rend(), [](Node *node) { return node->type == "NetOutput"; });
    return found == nodes.rend() ? nullptr : *found;
}

std::vector<Node *> GraphBody::input_nodes() const {
    std::multimap<int64_t, Node *> by_index;
    for (Node *node : nodes)
        if (node->is_input()) by_index.emplace(find_int(node->attrs, "index").value_or(0), node);
    std::vector<Node *> inputs;
    inputs.reserve(by_index.size());
    for (const auto &entry : by_index) inputs.push_back(entry.second);
    return inputs;
}

void connect(Node &reader, size_t input, Output source) {
    Output &current = reader.inputs[input].source;
    if (source.node) {
        unite(reader, *source.node);
        source.node->readers.push_back(&reader);
    }
    if (current.node) erase_one(current.node->readers, &reader);
    current = source;
}

void add_control_edge(Node &first, Node &then) {
    if (std::find(then.after.begin(), then.after.end(), &first) != then.after.end()) return;
    unite(first, then);
    then.after.push_back(&first);
    first.before.push_back(&then);
}

bool remove_control_edge(Node &first, Node &then) {
    erase_one(first.before, &then);
    return erase_one(then.after, &first);
}

void insert(GraphBody &graph, Node &node) {
    if (graph.find(node.name)) fail(graph.label(), " already has a node named '", node.name, "'");
    unite(graph, node);
    graph.nodes.push_back(&node);
    graph.by_name[node.name] = &node;
    node.graph = &graph;
}

void remove(Node &node) {
    for (size_t input = 0; input < node.inputs.size(); input++) connect(node, input, {});
    for (Node *reader : node.readers)
        for (Port &input : reader->inputs)
            if (input.source.node == &node) input.source = {};
    node.readers.clear();
    while (!node.after.empty()) remove_control_edge(*node.after.back(), node);
    while (!node.before.empty()) remove_control_edge(node, *node.before.back());
    erase_one(node.graph->nodes, &node);
    node.graph->by_name.erase(node.name);
    node.graph->operators.erase(node.name);
    node.graph = nullptr;
}

void set_outputs(GraphBody &graph, const std::vector<Output> &outputs) {
    Node &end = ensure_net_output(graph);
    for (size_t input = 0; input < end.inputs.size(); input++) connect(end, input, {});
    end.inputs.clear();
    for (const Output &output : outputs) {
        end.inputs.push_back({join("input", end.inputs.size()), output.node->outputs[output.port].descriptor});
        connect(end, end.inputs.size() - 1, output);
    }
}

void set_targets(GraphBody &graph, const std::vector<Node *> &targets) {
    Node &end = ensure_net_output(graph);
    while (!end.after.empty()) remove_control_edge(*end.after.back(), end);
    for (Node *target : targets) add_control_edge(*target, end);
}

std::vector<GraphBody *> all_subgraphs(const Node &node) {
    return with_nested(direct_subgraphs({const_cast<Node *>(&node)}, {}));
}

std::vector<GraphBody *> all_subgraphs(const GraphBody &graph) {
    return with_nested(direct_subgraphs(graph.nodes, graph.spare_subgraphs));
}

std::vector<Node *> all_nodes(const GraphBody &graph) {
    std::vector<Node *> nodes = graph.nodes;
    for (const GraphBody *inner : all_subgraphs(graph))
        nodes.insert(nodes.end(), inner->nodes.begin(), inner->nodes.end());
    return nodes;
}

bool contains(const GraphBody &outer, const GraphBody *inner) {
    if (inner == &outer || !inner) return inner != nullptr;
    const auto subgraphs = all_subgraphs(outer);
    return std::find(subgraphs.begin(), subgraphs.end(), inner) != subgraphs.end();
}

void set_subgraph(Node &node, Slot &slot, GraphBody &subgraph) {
    if (contains(subgraph, node.graph)) fail(node.label(), " cannot run a graph that it is part of");
    unite(node, subgraph);
    slot = {slot.role, &subgraph};
}

void build_subgraphs(Node &node) {
    for (size_t i = 0; i < node.subgraphs.size(); i++) {
        // A builder is the program's code, and may change the node.
        const auto builder = node.subgraphs[i].builder;
        const GraphRef graph = builder ? builder() : node.subgraphs[i].graph ? hold(*node.subgraphs[i].graph) : nullptr;
        if (graph) set_subgraph(node, node.subgraphs[i], *graph);
    }
}

NodeRef copy_node(const Node &node) {
    NodeRef copy = create<Node>();
    copy->name = node.name;
    copy->type = node.type;
    copy->outputs = node.outputs;
    for (const Port &input : node.inputs) copy->inputs.push_back({input.name, input.descriptor});
    copy->attrs = node.attrs;
    copy->subgraphs = node.subgraphs;
    copy->undecoded = node.undecoded;
    return copy;
}

std::vector<NodeRef> copy_nodes(const std::vector<Node *> &nodes) {
    std::vector<NodeRef> copies;
    std::unordered_map<const Node *, Node *> twins;
    for (const Node *node : nodes) twins[node] = copies.emplace_back(copy_node(*node)).get();
    for (const Node *node : nodes) {
        for (size_t input = 0; input < node->inputs.size(); input++)
            if (const Output source = node->inputs[input].source; twins.count(source.node))
                connect(*twins[node], input, {twins[source.node], source.port});
        for (const Node *first : node->after)
            if (twins.count(first)) add_control_edge(*twins[first], *twins[node]);
    }
    return copies;
}

GraphRef copy_graph(const GraphBody &graph) {
    GraphRef root = create<GraphBody>();
    std::unordered_map<const GraphBody *, GraphRef> twins = {{&graph, root}};
    std::vector<const GraphBody *> originals = {&graph};
    for (const GraphBody *inner : all_subgraphs(graph))
        unite(*root, *(twins[originals.emplace_back(inner)] = create<GraphBody>()));
    for (const GraphBody *original : originals) {
        const GraphRef &twin = twins[original];
        twin->name = original->name;
        twin->is_valid = original->is_valid;
        twin->attrs = original->attrs;
        twin->faults = original->faults;
        twin->folder = original->folder;
        twin->undecoded = original->undecoded;
        twin->undecoded_model = original->undecoded_model;
        for (const GraphBody *spare : original->spare_subgraphs) twin->spare_subgraphs.push_back(twins.at(spare).get());
        for (const NodeRef &node : copy_nodes(original->nodes)) {
            insert(*twin, *node);
            for (Slot &slot : node->subgraphs)
                if (slot.graph) slot.graph = twins.at(slot.graph).get();
        }
        for (const auto &[name, node] : original->operators) {
            const NodeRef copy = node->graph == original ? hold(*twin->by_name.at(name)) : copy_node(*node);
            if (!copy->graph)
                for (Slot &slot : copy->subgraphs) slot = {slot.role};
            unite(*twin, *copy);
            twin->operators[name] = copy.get();
        }
    }
    return root;
}

Node &node_in(const GeNode *handle) {
    if (!handle) fail("the operator or the node is empty");
    return *handle->value;
}

GraphBody &graph_in(const GeGraph *handle) { return *given(handle, "the graph").value; }

GraphBody &valid_graph_in(const GeGraph *handle) {
    GraphBody &graph = graph_in(handle);
    if (graph.is_valid) return graph;
    if (const auto fault = graph.faults.find("SetInputs"); fault != graph.faults.end())
        fail(graph.label(), " is not valid, as SetInputs has failed: ", fault->second);
    fail(graph.label(), " is not valid: give it inputs or a node, or load it");
}

size_t port_index(const Node &node, GeSide side, GePort port) {
    if (side != GE_INPUT && side != GE_OUTPUT) fail("a port is an input or an output");
    const std::vector<Port> &ports = side == GE_INPUT ? node.inputs : node.outputs;
    const char *kind = side == GE_INPUT ? "input" : "output";
    if (port.name) {
        std::string names;
        for (size_t i = 0; i < ports.size(); i++)
            if (ports[i].name == port.name) return i;
        for (const Port &each : ports) names += join(names.empty() ? "" : ", ", each.name);
        fail(node.label(), " has no ", kind, " '", port.name, "': it has ", ports.empty() ? "none" : names);
    }
    if (port.index == GE_ONLY_PORT) {
        if (ports.size() != 1) fail(node.label(), " has ", ports.size(), " ", kind, "s: say which one is meant");
        return 0;
    }
    if (port.index < 0 || static_cast<size_t>(port.index) >= ports.size())
        fail(node.label(), " has no ", kind, " ", port.index, ": it has ", ports.size());
    return static_cast<size_t>(port.index);
}

GeNode *node_handle(Node *node) { return new GeNode(hold(*node)); }

GeGraph *graph_handle(GraphBody *graph) { return new GeGraph(hold(*graph)); }
} // namespace ge::core
