// Nodes and graphs, as built: types may be unknown, ports unconnected, operators and attributes undeclared.
#pragma once

#include <functional>
#include <unordered_map>

#include "values.h"

namespace ge::core {
struct Arena;

// Edges point both ways, and a handle on any node must keep its whole graph alive, so counting references to each
// would never free one. Instead, all that has ever been linked lives in one arena, and handles count for the arena.
struct Member {
    virtual ~Member() = default;
    Arena *arena = nullptr;
};

struct Arena : std::enable_shared_from_this<Arena> {
    std::vector<std::unique_ptr<Member>> members;
    std::shared_ptr<Arena> merged_into;
};

// Must precede any pointer from one to the other.
void unite(Member &a, Member &b);

template <class T>
std::shared_ptr<T> hold(T &member) {
    return {member.arena->shared_from_this(), &member};
}

template <class T>
std::shared_ptr<T> create() {
    const auto arena = std::make_shared<Arena>();
    arena->members.push_back(std::make_unique<T>());
    arena->members.back()->arena = arena.get();
    return hold(static_cast<T &>(*arena->members.back()));
}

struct Node;
struct GraphBody;
using NodeRef = std::shared_ptr<Node>;
using GraphRef = std::shared_ptr<GraphBody>;

struct Output {
    Node *node = nullptr;
    size_t port = 0;
};

struct Port {
    std::string name; // empty if nobody knows it
    Descriptor descriptor = {};
    Output source = {}; // of an input
};

// A place for a subgraph.
struct Slot {
    std::string role;
    GraphBody *graph = nullptr;
    std::string missing = {}; // the name of one that its root does not have
    std::function<GraphRef()> builder = {};
};

struct Node : Member {
    std::string label() const { return join("node '", name, "' (", type, ")"); }
    bool is_input() const { return type == "Data" || type == "RefData" || type == "AippData" || type == "AnyData"; }
    // Of a Const or a Constant that has one; or else null.
    const TensorData *constant() const;
    std::vector<Node *> predecessors() const;
    std::vector<Node *> successors() const;

    std::string name, type;
    GraphBody *graph = nullptr;
    std::vector<Port> inputs, outputs;
    std::vector<Node *> readers;       // once for each data edge
    std::vector<Node *> after, before; // control edges
    Attributes attrs;
    std::vector<Slot> subgraphs;
    std::string undecoded;
};

struct GraphBody : Member {
    std::string label() const { return join("the graph '", name, "'"); }
    Node *find(const std::string &node_name) const;
    Node *net_output() const;
    // By their attribute `index`.
    std::vector<Node *> input_nodes() const;

    std::string name;
    bool is_valid = false;
    std::vector<Node *> nodes;
    std::unordered_map<std::string, Node *> by_name;
    std::map<std::string, Node *> operators;  // from AddOp
    std::vector<GraphBody *> spare_subgraphs; // that no node runs
    Attributes attrs;
    std::map<std::string, std::string> faults; // why a call that returns no status has failed, by its name
    std::string folder;                        // of the file that it was loaded from
    std::string undecoded, undecoded_model;
};

constexpr size_t kMostPorts = 250000;

// An empty source disconnects the input.
void connect(Node &reader, size_t input, Output source);
void add_control_edge(Node &first, Node &then);
bool remove_control_edge(Node &first, Node &then);
void insert(GraphBody &graph, Node &node);
// Takes a node out of its graph, with all its edges.
void remove(Node &node);
void set_outputs(GraphBody &graph, const std::vector<Output> &outputs);
void set_targets(GraphBody &graph, const std::vector<Node *> &targets);

// Depth first, each once.
std::vector<GraphBody *> all_subgraphs(const Node &node);
std::vector<GraphBody *> all_subgraphs(const GraphBody &graph);
std::vector<Node *> all_nodes(const GraphBody &graph);
// Whether `inner` is `outer`, or lies inside it.
bool contains(const GraphBody &outer, const GraphBody *inner);
void set_subgraph(Node &node, Slot &slot, GraphBody &subgraph);
// Calls the builders that are waiting, and sets each subgraph.
void build_subgraphs(Node &node);

// Without edges. Its slots still point at the original's subgraphs: call `build_subgraphs`, or replace them.
NodeRef copy_node(const Node &node);
// With the edges between them.
std::vector<NodeRef> copy_nodes(const std::vector<Node *> &nodes);
GraphRef copy_graph(const GraphBody &graph);

// For the C functions.
Node &node_in(const GeNode *handle);
GraphBody &graph_in(const GeGraph *handle);
GraphBody &valid_graph_in(const GeGraph *handle);
size_t port_index(const Node &node, GeSide side, GePort port);
GeNode *node_handle(Node *node);
GeGraph *graph_handle(GraphBody *graph);
} // namespace ge::core

struct GeNode : ge::core::Holding<ge::core::NodeRef> {
    using Holding::Holding;
};

struct GeGraph : ge::core::Holding<ge::core::GraphRef> {
    using Holding::Holding;
};
