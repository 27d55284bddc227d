// The objects behind esb_funcs.h.
#pragma once

#include <deque>
#include <set>

#include "ge/esb_funcs.h"
#include "graph/graph.h"
#include "prototypes.h"

struct EsCTensorHolder {
    EsCGraphBuilder *builder;
    ge::core::Node *node;
    size_t port;
    ge::GNode producer;
};

struct EsCGraphBuilder {
    // Names the node if it has no name, and gives a holder for each output; or one, if it has none.
    EsCTensorHolder **add(ge::core::Node &node);

    ge::core::GraphRef graph;
    bool is_built = false;
    size_t serial = 0;
    std::set<int64_t> input_indexes;
    std::map<int64_t, ge::core::Output> outputs;
    std::deque<EsCTensorHolder> holders;
    std::deque<std::vector<EsCTensorHolder *>> results;
};

namespace ge::core {
// Each fails if the graph has been built.
EsCGraphBuilder &open_builder(EsCGraphBuilder *builder);
EsCTensorHolder &open_holder(EsCTensorHolder *holder);
// Also fails unless it belongs to this builder.
Node &producer_in(const EsCGraphBuilder &builder, EsCTensorHolder *holder);
// Fails for a node without outputs.
Output output_of(EsCTensorHolder *holder);
} // namespace ge::core
