// The C functions under Graph.
#include <algorithm>
#include <set>
#include <unordered_set>

#include "air.h"

using namespace ge::core;

namespace {
// For the calls that can be chained, whose failure must not pass for a graph that was meant.
template <class Body>
GeStatus remembering_faults(GeGraph *handle, const char *call, const Body &body) {
    return status_of([&] {
        GraphBody &graph = graph_in(handle);
        try {
            body(graph);
            graph.faults.erase(call);
        } catch (const Error &error) {
            graph.faults[call] = error.what();
            throw;
        }
    });
}

// All that edges lead to in either direction, but for the ends of graphs, with each node after its predecessors.
std::vector<Node *> connected_to(const std::vector<Node *> &starts) {
    std::vector<Node *> found, ordered;
    std::unordered_map<Node *, size_t> waiting;
    const auto visit = [&](Node *node) {
        if (node->graph && node->type == "NetOutput") return;
        if (waiting.emplace(node, node->predecessors().size()).second) found.push_back(node);
    };
    std::for_each(starts.begin(), starts.end(), visit);
    for (size_t i = 0; i < found.size(); i++) {
        for (Node *other : found[i]->predecessors()) visit(other);
        for (Node *other : found[i]->successors()) visit(other);
    }
    std::copy_if(found.begin(), found.end(), std::back_inserter(ordered), [&](Node *node) { return !waiting[node]; });
    for (size_t i = 0; i < ordered.size(); i++)
        for (Node *other : ordered[i]->successors())
            if (waiting.count(other) && --waiting[other] == 0) ordered.push_back(other);
    // The compiler reports a cycle.
    std::copy_if(found.begin(), found.end(), std::back_inserter(ordered), [&](Node *node) { return waiting[node]; });
    return ordered;
}

void check_not_nested_in_itself(const GraphBody &graph, const Node &node) {
    for (const Slot &slot : node.subgraphs)
        if (slot.graph && contains(*slot.graph, &graph)) fail(node.label(), " cannot run a graph that it is part of");
}

void number_inputs(const std::vector<Node *> &nodes) {
    std::set<int64_t> indexes;
    int64_t count = 0;
    for (const Node *node : nodes)
        if (node->is_input()) indexes.insert(find_int(node->attrs, "index").value_or(0)), count++;
    if (static_cast<int64_t>(indexes.size()) == count) return;
    count = 0;
    for (Node *node : nodes)
        if (node->is_input()) node->attrs["index"] = int_attribute(count++);
}

void set_inputs(GraphBody &graph, const std::vector<const GeNode *> &inputs) {
    std::vector<Node *> starts;
    if (inputs.empty()) fail("SetInputs needs at least one operator");
    for (const GeNode *input : inputs) {
        Node &node = node_in(input);
        if (!node.inputs.empty() && !node.is_input() && node.type != "Variable")
            fail(node.label(), " reads other operators, so it cannot be an input");
        starts.push_back(&node);
    }
    std::vector<Node *> nodes = connected_to(starts);
    std::unordered_set<std::string> names;
    for (const Node *node : nodes)
        if (!names.insert(node->name).second) fail("two operators are named '", node->name, "'");
    // Operators may serve several graphs. They stay the nodes of the first.
    std::vector<NodeRef> copies;
    if (std::any_of(nodes.begin(), nodes.end(), [](const Node *node) { return node->graph; }))
        copies = copy_nodes(nodes);
    for (size_t i = 0; i < copies.size(); i++) nodes[i] = copies[i].get();
    for (Node *node : nodes) {
        build_subgraphs(*node);
        check_not_nested_in_itself(graph, *node);
    }
    for (Node *node : nodes) insert(graph, *node);
    number_inputs(nodes);
    graph.is_valid = true;
}

// An operator stands for the graph's node of its name.
Node &named_like(const GraphBody &graph, const GeNode *handle) {
    Node *node = graph.find(node_in(handle).name);
    if (!node || node->type != node_in(handle).type)
        fail(node_in(handle).label(), " is not in ", graph.label(),
             ": it must be connected to the inputs before SetInputs");
    return *node;
}

// The two ends of an edge, which lie in the graph or in one of its subgraphs.
std::pair<Node &, Node &> ends_in(const GeGraph *handle, const GeNode *source, const GeNode *reader) {
    Node &first = node_in(source), &then = node_in(reader);
    if (first.graph != then.graph || !contains(graph_in(handle), first.graph))
        fail(first.label(), " and ", then.label(), " are not both in ", graph_in(handle).label());
    return {first, then};
}

void add_to_table(GraphBody &graph, Node &node) {
    if (graph.operators.count(node.name)) fail(graph.label(), " already has an operator named '", node.name, "'");
    unite(graph, node);
    graph.operators[node.name] = &node;
}

GraphBody *find_subgraph(const GraphBody &graph, const std::string &name) {
    for (GraphBody *inner : all_subgraphs(graph))
        if (inner->name == name) return inner;
    return nullptr;
}

GraphBody &subgraph_named(const GeGraph *graph, const char *name) {
    GraphBody *found = find_subgraph(graph_in(graph), text_of(name, "the subgraph's name"));
    if (!found) fail(graph_in(graph).label(), " has no subgraph '", name, "'");
    return *found;
}
} // namespace

GeGraph *GeGraphCreate(const char *name) {
    return value_of([&] {
        const GraphRef graph = create<GraphBody>();
        graph->name = name ? name : "";
        return new GeGraph(graph);
    });
}

const char *GeGraphName(const GeGraph *graph) {
    return value_of([&] { return graph_in(graph).name.c_str(); });
}

bool GeGraphIsValid(const GeGraph *graph) { return graph && graph->value->is_valid; }

GeStatus GeGraphSetValid(GeGraph *graph) {
    return status_of([&] { graph_in(graph).is_valid = true; });
}

GeStatus GeGraphCopyFrom(GeGraph *graph, const GeGraph *source) {
    return status_of([&] {
        const GraphRef copy = copy_graph(valid_graph_in(source));
        if (!graph_in(graph).name.empty()) copy->name = graph_in(graph).name;
        graph->value = copy;
    });
}

GeAttr *GeGraphGetAttr(const GeGraph *graph, const char *name) {
    return value_of([&] { return get_attribute(valid_graph_in(graph).attrs, name, graph_in(graph).label()); });
}

GeStatus GeGraphSetAttr(GeGraph *graph, const char *name, const GeAttr *value) {
    return status_of([&] { set_attribute(valid_graph_in(graph).attrs, name, attribute_in(value)); });
}

GeStatus GeGraphSetNeedIteration(GeGraph *graph, bool need_iteration) {
    return status_of([&] { graph_in(graph).attrs["_need_iteration"] = bool_attribute(need_iteration); });
}

GeStatus GeGraphSetInputs(GeGraph *graph, const GeNode *const *inputs, size_t count) {
    if (graph && !graph->value->nodes.empty()) return GeFail("SetInputs works once, on a graph without nodes");
    return remembering_faults(graph, "SetInputs", [&](GraphBody &own) {
        set_inputs(own, array_of(inputs, static_cast<int64_t>(count), "the inputs"));
    });
}

GeStatus GeGraphSetOutputs(GeGraph *graph, const GeNode *const *nodes, const GePort *ports, size_t count) {
    return remembering_faults(graph, "SetOutputs", [&](GraphBody &own) {
        valid_graph_in(graph);
        checked_count(ports, static_cast<int64_t>(count), "the ports");
        std::vector<Output> outputs;
        for (const GeNode *handle : array_of(nodes, static_cast<int64_t>(count), "the outputs")) {
            Node &node = named_like(own, handle);
            outputs.push_back({&node, port_index(node, GE_OUTPUT, ports[outputs.size()])});
        }
        set_outputs(own, outputs);
    });
}

GeStatus GeGraphSetTargets(GeGraph *graph, const GeNode *const *targets, size_t count) {
    return remembering_faults(graph, "SetTargets", [&](GraphBody &own) {
        valid_graph_in(graph);
        std::vector<Node *> nodes;
        for (const GeNode *handle : array_of(targets, static_cast<int64_t>(count), "the targets"))
            nodes.push_back(&named_like(own, handle));
        set_targets(own, nodes);
    });
}

GeStatus GeGraphAddOp(GeGraph *graph, const GeNode *node) {
    return status_of([&] { add_to_table(graph_in(graph), node_in(node)); });
}

GeList *GeGraphOps(const GeGraph *graph) {
    return value_of(
        [&] { return GeList::of(graph_in(graph).operators, [](auto &entry) { return node_handle(entry.second); }); });
}

GeNode *GeGraphFindOp(const GeGraph *graph, const char *name) {
    return value_of([&] {
        const GraphBody &own = graph_in(graph);
        const auto found = own.operators.find(text_of(name, "the operator's name"));
        if (found == own.operators.end()) fail(own.label(), " has no operator '", name, "' from AddOp or AddNodeByOp");
        return node_handle(found->second);
    });
}

GeNode *GeGraphAddNode(GeGraph *graph, const GeNode *node) {
    return value_of([&] {
        GraphBody &own = graph_in(graph);
        Node &op = node_in(node);
        const bool is_free = !op.graph && op.predecessors().empty() && op.successors().empty();
        const NodeRef added = is_free ? hold(op) : copy_node(op);
        build_subgraphs(*added);
        check_not_nested_in_itself(own, *added);
        insert(own, *added);
        own.operators[added->name] = added.get();
        own.is_valid = true;
        return new GeNode(added);
    });
}

GeStatus GeGraphRemoveNode(GeGraph *graph, const GeNode *node, bool in_subgraphs) {
    return status_of([&] {
        const GraphBody &own = graph_in(graph);
        Node &removed = node_in(node);
        if (in_subgraphs ? !contains(own, removed.graph) : removed.graph != &own)
            fail(removed.label(), " is not in ", own.label());
        remove(removed);
    });
}

GeList *GeGraphNodes(const GeGraph *graph, bool in_subgraphs) {
    return value_of(
        [&] { return GeList::of(in_subgraphs ? all_nodes(graph_in(graph)) : graph_in(graph).nodes, node_handle); });
}

GeNode *GeGraphFindNode(const GeGraph *graph, const char *name) {
    return value_of([&] {
        const std::string wanted = text_of(name, "the node's name");
        if (Node *node = graph_in(graph).find(wanted)) return node_handle(node);
        for (const GraphBody *inner : all_subgraphs(graph_in(graph)))
            if (Node *node = inner->find(wanted)) return node_handle(node);
        fail(graph_in(graph).label(), " has no node '", wanted, "'");
    });
}

GeStatus GeGraphAddEdge(GeGraph *graph, const GeNode *source, int32_t output, const GeNode *reader, int32_t input) {
    return status_of([&] {
        const auto [first, then] = ends_in(graph, source, reader);
        if (output == -1 && input == -1) return add_control_edge(first, then);
        const size_t from = port_index(first, GE_OUTPUT, {nullptr, output}),
                     to = port_index(then, GE_INPUT, {nullptr, input});
        if (then.inputs[to].source.node)
            fail("input ", to, " of ", then.label(), " is connected: remove that edge first");
        connect(then, to, {&first, from});
    });
}

GeStatus GeGraphRemoveEdge(GeGraph *graph, const GeNode *source, int32_t output, const GeNode *reader, int32_t input) {
    return status_of([&] {
        const auto [first, then] = ends_in(graph, source, reader);
        if (output == -1 && input == -1) {
            if (!remove_control_edge(first, then))
                fail("no control edge leads from '", first.name, "' to '", then.name, "'");
            return;
        }
        const size_t from = port_index(first, GE_OUTPUT, {nullptr, output}),
                     to = port_index(then, GE_INPUT, {nullptr, input});
        if (then.inputs[to].source.node != &first || then.inputs[to].source.port != from)
            fail("no edge leads from ", first.name, ":", from, " to ", then.name, ":", to);
        connect(then, to, {});
    });
}

GeList *GeGraphSubgraphs(const GeGraph *graph) {
    return value_of([&] { return GeList::of(all_subgraphs(graph_in(graph)), graph_handle); });
}

GeGraph *GeGraphFindSubgraph(const GeGraph *graph, const char *name) {
    return value_of([&] { return graph_handle(&subgraph_named(graph, name)); });
}

GeStatus GeGraphAddSubgraph(GeGraph *graph, const GeGraph *subgraph) {
    return status_of([&] {
        GraphBody &root = graph_in(graph), &added = valid_graph_in(subgraph);
        if (contains(added, &root)) fail(root.label(), " cannot be a subgraph of itself");
        if (find_subgraph(root, added.name)) fail(root.label(), " already has a subgraph '", added.name, "'");
        unite(root, added);
        for (Node *node : all_nodes(root))
            for (Slot &slot : node->subgraphs)
                if (!slot.graph && !slot.missing.empty() && slot.missing == added.name)
                    set_subgraph(*node, slot, added);
        if (!contains(root, &added)) root.spare_subgraphs.push_back(&added);
    });
}

GeStatus GeGraphRemoveSubgraph(GeGraph *graph, const char *name) {
    return status_of([&] {
        const GraphBody *removed = find_subgraph(graph_in(graph), text_of(name, "the subgraph's name"));
        if (!removed) return;
        std::vector<GraphBody *> graphs = all_subgraphs(graph_in(graph));
        graphs.push_back(&graph_in(graph));
        for (GraphBody *each : graphs) {
            auto &spares = each->spare_subgraphs;
            spares.erase(std::remove(spares.begin(), spares.end(), removed), spares.end());
            for (Node *node : each->nodes)
                for (Slot &slot : node->subgraphs)
                    if (slot.graph == removed) slot = {slot.role, nullptr, removed->name};
        }
    });
}

GeStatus GeGraphSaveFile(const GeGraph *graph, const char *path) {
    return status_of([&] { save_air(valid_graph_in(graph), text_of(path, "the path")); });
}

GeStatus GeGraphLoadFile(GeGraph *graph, const char *path) {
    return status_of([&] { given(graph, "the graph").value = load_air(text_of(path, "the path")); });
}

GeBytes *GeGraphSaveBytes(const GeGraph *graph) {
    return value_of([&] { return new GeBytes(encode_air(valid_graph_in(graph)).flatten()); });
}

GeStatus GeGraphLoadBytes(GeGraph *graph, const void *data, size_t size) {
    return status_of([&] { given(graph, "the graph").value = decode_air(Buffer::copy_of(data, size), "the data"); });
}
