// The ports and attributes of each type of operator.
#pragma once

#include <initializer_list>

#include "model.h"

namespace ge::core {
struct Declaration {
    // Null if there is none.
    AttributePtr default_value() const;

    GePart part;
    const char *name;
    // The rest is for attributes.
    GeAttrKind kind = GE_OPAQUE;
    bool is_list = false;
    bool is_in_ge = true; // or else it is this engine's addition, and no parameter of the builder's function
    bool has_default = false;
    std::initializer_list<int64_t> integers = {};
    std::initializer_list<float> floats = {};
    std::initializer_list<const char *> texts = {};
};

// Of one of the engine's own operators: its inputs, outputs, subgraphs and attributes, in that order.
struct Prototype {
    const char *type;
    std::initializer_list<Declaration> parts;
};

const Prototype *prototype_of(std::string_view type);
NodeRef new_node(std::string name, std::string type);
// With the ports that are not dynamic, and no attribute but the tables in which files record the prototype.
NodeRef new_node(std::string name, const Prototype &prototype);
// Makes the ports or slots `name`0, `name`1... at a place, or at the end.
void add_dynamic(Node &node, GeSide side, const std::string &name, size_t count, size_t place = SIZE_MAX);
// The roles of so many subgraphs of a node that comes from a file.
std::string role_of_subgraph(const std::string &type, size_t place);
} // namespace ge::core
