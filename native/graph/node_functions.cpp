// The C functions under Operator and GNode.
#include <algorithm>
#include <unordered_set>

#include "prototypes.h"

using namespace ge::core;

namespace {
Port &port_at(const GeNode *handle, GeSide side, GePort port) {
    Node &node = node_in(handle);
    const size_t index = port_index(node, side, port);
    return (side == GE_INPUT ? node.inputs : node.outputs)[index];
}

// The builder stores no attribute that equals its default.
AttributePtr default_of(const Node &node, std::string_view name) {
    if (const Prototype *prototype = prototype_of(node.type))
        for (const Declaration &each : prototype->parts)
            if (each.part == GE_PART_ATTR && each.name == name) return each.default_value();
    return nullptr;
}

void check_same_graph(const Node &a, const Node &b) {
    if (a.graph && b.graph && a.graph != b.graph) fail(a.label(), " and ", b.label(), " are in different graphs");
}

Slot &slot_for(Node &node, const char *role) {
    const std::string wanted = text_of(role, "the subgraph's name");
    for (Slot &slot : node.subgraphs)
        if (slot.role == wanted) return slot;
    // The next of a dynamic subgraph may go by the bare name too.
    const std::string next = role_of_subgraph(node.type, node.subgraphs.size());
    const bool is_next = wanted == next || join(wanted, node.subgraphs.size()) == next;
    if (prototype_of(node.type) && !is_next) fail(node.label(), " has no subgraph '", wanted, "'");
    return node.subgraphs.emplace_back(Slot{is_next ? next : wanted});
}
} // namespace

const char *GeNodeName(const GeNode *node) {
    return value_of([&] { return node_in(node).name.c_str(); });
}

const char *GeNodeType(const GeNode *node) {
    return value_of([&] { return node_in(node).type.c_str(); });
}

size_t GeNodePortCount(const GeNode *node, GeSide side) {
    return value_of([&]() -> size_t {
        const Node &own = node_in(node);
        if (side != GE_INPUT) return own.outputs.size();
        const std::vector<std::string> optional = find_strings(own.attrs, "_opt_input");
        return std::count_if(own.inputs.begin(), own.inputs.end(), [&](const Port &input) {
            return input.source.node || input.descriptor.is_set() ||
                   std::find(optional.begin(), optional.end(), input.name) == optional.end();
        });
    });
}

GeStatus GeNodeFindPort(const GeNode *node, GeSide side, GePort port, int32_t *index) {
    return status_of([&] { given(index, "the index") = static_cast<int32_t>(port_index(node_in(node), side, port)); });
}

GeDesc *GeNodeGetDesc(const GeNode *node, GeSide side, GePort port, bool or_source) {
    return value_of([&] {
        const Port &own = port_at(node, side, port);
        if (!or_source || !own.source.node || own.descriptor.is_set()) return new GeDesc(own.descriptor);
        Descriptor borrowed = own.source.node->outputs[own.source.port].descriptor;
        borrowed.attrs = own.descriptor.attrs;
        return new GeDesc(std::move(borrowed));
    });
}

GeStatus GeNodeSetDesc(GeNode *node, GeSide side, GePort port, const GeDesc *desc) {
    return status_of([&] { port_at(node, side, port).descriptor = given(desc, "the description").value; });
}

bool GeNodeHasAttr(const GeNode *node, const char *name) {
    return value_of([&] { return node_in(node).attrs.count(text_of(name, "the attribute's name")) != 0; });
}

GeAttr *GeNodeGetAttr(const GeNode *node, GeSide side, GePort port, const char *name) {
    return value_of([&] {
        const Node &own = node_in(node);
        if (side != GE_NODE_ITSELF)
            return get_attribute(port_at(node, side, port).descriptor.attrs, name, "that port of " + own.label());
        const AttributePtr fallback = name && !own.attrs.count(name) ? default_of(own, name) : nullptr;
        return fallback ? new GeAttr(fallback) : get_attribute(own.attrs, name, own.label());
    });
}

GeStatus GeNodeSetAttr(GeNode *node, GeSide side, GePort port, const char *name, const GeAttr *value) {
    return status_of([&] {
        Attributes &attrs = side == GE_NODE_ITSELF ? node_in(node).attrs : port_at(node, side, port).descriptor.attrs;
        set_attribute(attrs, name, attribute_in(value));
    });
}

GeStatus GeNodeSetInput(GeNode *node, GePort input, const GeNode *source, GePort output) {
    return status_of([&] {
        Node &reader = node_in(node), &producer = node_in(source);
        check_same_graph(reader, producer);
        connect(reader, port_index(reader, GE_INPUT, input), {&producer, port_index(producer, GE_OUTPUT, output)});
    });
}

GeStatus GeNodeAddControlInput(GeNode *node, const GeNode *source) {
    return status_of([&] {
        check_same_graph(node_in(node), node_in(source));
        add_control_edge(node_in(source), node_in(node));
    });
}

GeList *GeNodeDataEdges(const GeNode *node, GeSide side, GePort port) {
    return value_of([&] {
        const Node &own = node_in(node);
        const size_t index = port_index(own, side, port);
        auto list = std::make_unique<GeList>();
        if (side == GE_INPUT) {
            if (const Output source = own.inputs[index].source; source.node)
                list->add(node_handle(source.node), static_cast<int32_t>(source.port));
            return list.release();
        }
        std::unordered_set<Node *> seen;
        for (Node *reader : own.readers) {
            if (!seen.insert(reader).second) continue;
            for (size_t input = 0; input < reader->inputs.size(); input++)
                if (const Output source = reader->inputs[input].source; source.node == &own && source.port == index)
                    list->add(node_handle(reader), static_cast<int32_t>(input));
        }
        return list.release();
    });
}

GeList *GeNodeControlEdges(const GeNode *node, GeSide side) {
    return value_of(
        [&] { return GeList::of(side == GE_INPUT ? node_in(node).after : node_in(node).before, node_handle); });
}

GeTensor *GeNodeConstInput(const GeNode *node, GePort input) {
    return value_of([&] {
        const Port &port = port_at(node, GE_INPUT, input);
        const TensorData *value = port.source.node ? port.source.node->constant() : nullptr;
        if (!value) fail("the input '", port.name, "' of ", node_in(node).label(), " is no constant");
        return new GeTensor(value->clone());
    });
}

GeGraph *GeNodeSubgraph(const GeNode *node, size_t index) {
    return value_of([&] {
        const Node &own = node_in(node);
        if (index >= own.subgraphs.size() || !own.subgraphs[index].graph) fail(own.label(), " has no subgraph ", index);
        return graph_handle(own.subgraphs[index].graph);
    });
}

GeList *GeNodeAllSubgraphs(const GeNode *node) {
    return value_of([&] { return GeList::of(all_subgraphs(node_in(node)), graph_handle); });
}

GeStatus GeNodeSetSubgraph(GeNode *node, const char *role, const GeGraph *subgraph) {
    return status_of([&] {
        GraphBody &graph = valid_graph_in(subgraph);
        set_subgraph(node_in(node), slot_for(node_in(node), role), graph);
    });
}

GeStatus GeNodeSetSubgraphBuilder(GeNode *node, const char *role, const GeGraph *(*build)(void *),
                                  void (*release)(void *), void *user) {
    return status_of([&] {
        if (!release) fail_null("the function that releases the builder");
        const std::shared_ptr<void> kept(user, release);
        if (!build) fail_null("the builder");
        Slot &slot = slot_for(node_in(node), role);
        slot.builder = [kept, build, about = join("the subgraph '", slot.role, "' of ", node_in(node).label())] {
            const GeGraph *built = build(kept.get());
            if (!built) fail("the builder of ", about, " is empty, or has thrown an exception");
            return hold(valid_graph_in(built));
        };
        if (node_in(node).graph) build_subgraphs(node_in(node));
    });
}
