#include "prototypes.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <set>

namespace ge::core {
namespace {
const Prototype kPrototypes[] = {
#include "prototypes.inc"
};

// The types that the program declares.
struct Registry {
    std::mutex lock;
    std::map<std::string, NodeRef> patterns;
};

Registry &registry() {
    static Registry instance;
    return instance;
}

// False if the table has the name already.
bool record(Node &node, const char *table, const std::string &name) {
    std::vector<std::string> names = find_strings(node.attrs, table);
    if (std::find(names.begin(), names.end(), name) != names.end()) return false;
    names.push_back(name);
    node.attrs[table] = strings_attribute(std::move(names));
    return true;
}

bool record_port(Node &node, const std::string &table, const std::string &name, int64_t kind) {
    if (!record(node, (table + "_key").c_str(), name)) return false;
    Dims kinds = find_ints(node.attrs, table + "_value");
    kinds.push_back(kind);
    node.attrs[table + "_value"] = ints_attribute(kinds);
    return true;
}

void declare(Node &node, GePart part, const std::string &name) {
    switch (part) {
    case GE_PART_INPUT:
    case GE_PART_OPTIONAL_INPUT:
        if (!record_port(node, "_ir_inputs", name, part == GE_PART_OPTIONAL_INPUT)) break;
        if (part == GE_PART_OPTIONAL_INPUT) record(node, "_opt_input", name);
        node.inputs.push_back({name});
        break;
    case GE_PART_OUTPUT:
        if (record_port(node, "_ir_outputs", name, 0)) node.outputs.push_back({name});
        break;
    case GE_PART_DYNAMIC_INPUT: record_port(node, "_ir_inputs", name, 2); break;
    case GE_PART_DYNAMIC_OUTPUT: record_port(node, "_ir_outputs", name, 1); break;
    case GE_PART_GRAPH: node.subgraphs.push_back({name}); break;
    case GE_PART_DYNAMIC_GRAPH: break;
    case GE_PART_ATTR: record(node, "_ir_attr_names", name); break;
    default: fail("an operator has no part of this kind");
    }
}

NodeRef declared_node(const std::string &name, const std::string &type) {
    if (const Prototype *prototype = prototype_of(type)) {
        NodeRef node = new_node(name, *prototype);
        for (const Declaration &each : prototype->parts)
            if (each.has_default && each.is_in_ge) node->attrs[each.name] = each.default_value();
        return node;
    }
    const std::lock_guard locked(registry().lock);
    const auto found = registry().patterns.find(type);
    if (found == registry().patterns.end()) return new_node(name, type);
    NodeRef node = copy_node(*found->second);
    node->name = name;
    return node;
}

bool is_numbered(const std::string &name, const std::string &stem) {
    return name.size() > stem.size() && name.compare(0, stem.size(), stem) == 0 &&
           name.find_first_not_of("0123456789", stem.size()) == std::string::npos;
}

size_t dynamic_count(const Node &node, GeSide side, const std::string &stem) {
    size_t count = 0;
    if (side == GE_NODE_ITSELF)
        for (const Slot &slot : node.subgraphs) count += is_numbered(slot.role, stem);
    else
        for (const Port &port : side == GE_INPUT ? node.inputs : node.outputs) count += is_numbered(port.name, stem);
    return count;
}
} // namespace

AttributePtr Declaration::default_value() const {
    if (!has_default) return nullptr;
    if (kind == GE_BOOL && !is_list) return bool_attribute(*integers.begin() != 0);
    auto value = std::make_shared<Attribute>(kind, is_list);
    for (const int64_t integer : integers) value->add(integer);
    for (const float &number : floats)
        value->items.emplace_back(reinterpret_cast<const char *>(&number), sizeof number);
    for (const char *text : texts) value->items.emplace_back(text);
    return value;
}

const Prototype *prototype_of(std::string_view type) {
    const auto *found = std::lower_bound(std::begin(kPrototypes), std::end(kPrototypes), type,
                                         [](const Prototype &each, std::string_view key) { return each.type < key; });
    return found != std::end(kPrototypes) && found->type == type ? found : nullptr;
}

NodeRef new_node(std::string name, std::string type) {
    NodeRef node = create<Node>();
    node->name = std::move(name);
    node->type = std::move(type);
    return node;
}

NodeRef new_node(std::string name, const Prototype &prototype) {
    NodeRef node = new_node(std::move(name), prototype.type);
    for (const Declaration &each : prototype.parts) declare(*node, each.part, each.name);
    return node;
}

void add_dynamic(Node &node, GeSide side, const std::string &name, size_t count, size_t place) {
    if (count > kMostPorts) fail(node.label(), " cannot have ", count, " of '", name, "': the limit is ", kMostPorts);
    if (dynamic_count(node, side, name)) fail(node.label(), " already has its dynamic '", name, "'");
    if (side == GE_NODE_ITSELF) {
        for (size_t i = 0; i < count; i++) node.subgraphs.push_back({join(name, i)});
        return;
    }
    std::vector<Port> &ports = side == GE_INPUT ? node.inputs : node.outputs;
    if (place == SIZE_MAX) place = ports.size();
    if (place > ports.size())
        fail(node.label(), " has ", ports.size(), " ports, so '", name, "' cannot start at ", place);
    declare(node, side == GE_INPUT ? GE_PART_DYNAMIC_INPUT : GE_PART_DYNAMIC_OUTPUT, name);
    ports.insert(ports.begin() + static_cast<ptrdiff_t>(place), count, Port());
    for (size_t i = 0; i < count; i++) ports[place + i].name = join(name, i);
    if (side == GE_INPUT) return;
    for (Node *reader : std::set<Node *>(node.readers.begin(), node.readers.end()))
        for (Port &input : reader->inputs)
            if (input.source.node == &node && input.source.port >= place) input.source.port += count;
}

std::string role_of_subgraph(const std::string &type, size_t place) {
    if (const Prototype *prototype = prototype_of(type))
        for (const Declaration &each : prototype->parts) {
            if (each.part == GE_PART_DYNAMIC_GRAPH) return join(each.name, place);
            if (each.part == GE_PART_GRAPH && place-- == 0) return each.name;
        }
    return "";
}
} // namespace ge::core

using namespace ge::core;

GeNode *GeNodeCreate(const char *name, const char *type, bool as_declared) {
    static std::atomic<uint64_t> serial;
    return value_of([&] {
        const std::string op = text_of(type, "the operator's type"), own = name ? name : join(op, "_", serial++);
        return new GeNode(as_declared ? declared_node(own, op) : new_node(own, op));
    });
}

GeStatus GeNodeDeclare(GeNode *node, GePart part, const char *name, const GeAttr *fallback) {
    return status_of([&] {
        declare(node_in(node), part, text_of(name, "the name"));
        if (fallback) set_attribute(node_in(node).attrs, name, attribute_in(fallback));
    });
}

GeStatus GeNodeAddDynamic(GeNode *node, GeSide side, const char *name, size_t count, size_t place) {
    return status_of([&] { add_dynamic(node_in(node), side, text_of(name, "the name"), count, place); });
}

int32_t GeNodeDynamicCount(const GeNode *node, GeSide side, const char *name) {
    return value_of(
        [&] { return static_cast<int32_t>(dynamic_count(node_in(node), side, text_of(name, "the name"))); });
}

GeStatus GeRegisterType(const GeNode *node) {
    return status_of([&] {
        const NodeRef pattern = copy_node(node_in(node));
        for (Slot &slot : pattern->subgraphs) slot = {slot.role};
        const std::lock_guard locked(registry().lock);
        registry().patterns.emplace(pattern->type, pattern);
    });
}

bool GeIsKnownType(const char *type) {
    return value_of([&] {
        const std::lock_guard locked(registry().lock);
        return type && (prototype_of(type) || registry().patterns.count(type));
    });
}

GeList *GeKnownTypes() {
    return value_of([] {
        std::set<std::string> types;
        for (const Prototype &prototype : kPrototypes) types.insert(prototype.type);
        const std::lock_guard locked(registry().lock);
        for (const auto &entry : registry().patterns) types.insert(entry.first);
        return GeList::of(
            types, [](const std::string &type) { return new GeBytes(Buffer::copy_of(type.data(), type.size())); });
    });
}
