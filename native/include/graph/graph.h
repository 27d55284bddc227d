// Graph, and with it Operator and GNode.
#ifndef GE_GRAPH_GRAPH_H
#define GE_GRAPH_GRAPH_H

#include <mutex>
#include <ostream>
#include <set>

#include "gnode_class.h"
#include "graph_buffer.h"
#include "operator_class.h"

namespace ge {
// Copies share one graph. Nothing is inferred or checked before it is compiled.
class Graph {
public:
    using Handle = GeGraph;
    enum class DumpFormat : uint32_t { kOnnx = 0, kTxt = 1, kReadable = 2 };

    Graph() : Graph("") {}
    explicit Graph(detail::Text name) : handle_(detail::Own(GeGraphCreate(name.Name()))) {}

    // Adds these operators and all that are connected to them. Data nodes keep their indexes if those differ, and
    // are otherwise numbered in this order.
    Graph &SetInputs(const std::vector<Operator> &inputs) {
        GeGraphSetInputs(GetHandle(), detail::Handles(inputs).data(), inputs.size());
        return *this;
    }

    static GraphPtr ConstructFromInputs(const std::vector<Operator> &inputs, const AscendString &name) {
        auto graph = std::make_shared<Graph>(name);
        return graph->SetInputs(inputs).IsValid() ? graph : nullptr;
    }

    Graph &SetOutputs(const std::vector<Operator> &outputs) {
        Outputs chosen;
        for (const Operator &output : outputs) chosen.AddAll(output.GetHandle());
        return chosen.Set(*this);
    }
    // An empty list of ports, or an empty name, means all outputs.
    Graph &SetOutputs(const std::vector<std::pair<Operator, std::vector<size_t>>> &outputs) {
        Outputs chosen;
        for (const auto &output : outputs) {
            if (output.second.empty()) chosen.AddAll(output.first.GetHandle());
            for (const size_t port : output.second) chosen.Add(output.first.GetHandle(), port);
        }
        return chosen.Set(*this);
    }
    Graph &SetOutputs(const std::vector<std::pair<Operator, AscendString>> &outputs) { return SetNamed(outputs); }
    Graph &SetOutputs(const std::vector<std::pair<Operator, std::string>> &outputs) { return SetNamed(outputs); }
    graphStatus SetOutputs(const std::vector<std::pair<GNode, int32_t>> &outputs) {
        Outputs chosen;
        for (const auto &output : outputs) chosen.Add(output.first.GetHandle(), output.second);
        return chosen.Apply(*this);
    }
    // Or else a list in braces would fit several of the above.
    Graph &SetOutputs(std::initializer_list<Operator> outputs) { return SetOutputs(std::vector<Operator>(outputs)); }

    // Operators that must run, although no output needs them.
    Graph &SetTargets(const std::vector<Operator> &targets) {
        GeGraphSetTargets(GetHandle(), detail::Handles(targets).data(), targets.size());
        return *this;
    }

    bool IsValid() const { return GeGraphIsValid(GetHandle()); }
    graphStatus SetValid() { return GeGraphSetValid(GetHandle()); }
    void SetNeedIteration(bool need_iteration) { GeGraphSetNeedIteration(GetHandle(), need_iteration); }
    graphStatus CopyFrom(const Graph &source) { return GeGraphCopyFrom(GetHandle(), source.GetHandle()); }

    // The table of operators, which only AddOp and AddNodeByOp fill.
    graphStatus AddOp(const Operator &op) { return GeGraphAddOp(GetHandle(), op.GetHandle()); }
    graphStatus FindOpByName(detail::Text name, Operator &op) const {
        return detail::Store(GeGraphFindOp(GetHandle(), name.Name()), op);
    }
    graphStatus FindOpByType(detail::Text type, std::vector<Operator> &ops) const {
        if (!type.Name()) return GeFail("the type is null");
        for (const Operator &op : detail::Items<Operator>(GeGraphOps(GetHandle())))
            if (op.GetOpType() == type.data) ops.push_back(op);
        return GRAPH_SUCCESS;
    }
    graphStatus GetAllOpName(std::vector<AscendString> &names) const { return AppendOpNames(names); }
    graphStatus GetAllOpName(std::vector<std::string> &names) const { return AppendOpNames(names); }

    GNode AddNodeByOp(const Operator &op) {
        return GNode(detail::Adopt(), GeGraphAddNode(GetHandle(), op.GetHandle()));
    }
    // Drops its edges, and joins nothing.
    graphStatus RemoveNode(const GNode &node, bool contain_subgraph = false) {
        return GeGraphRemoveNode(GetHandle(), node.GetHandle(), contain_subgraph);
    }
    graphStatus AddDataEdge(const GNode &source, int32_t output, const GNode &reader, int32_t input) {
        if (output < 0 || input < 0) return GeFail("the ports of a data edge cannot be negative");
        return GeGraphAddEdge(GetHandle(), source.GetHandle(), output, reader.GetHandle(), input);
    }
    graphStatus AddControlEdge(const GNode &first, const GNode &then) {
        return GeGraphAddEdge(GetHandle(), first.GetHandle(), -1, then.GetHandle(), -1);
    }
    // The ports -1 and -1 mean the control edge.
    graphStatus RemoveEdge(const GNode &source, int32_t output, const GNode &reader, int32_t input) {
        return GeGraphRemoveEdge(GetHandle(), source.GetHandle(), output, reader.GetHandle(), input);
    }

    std::vector<GNode> GetDirectNode() const { return detail::Items<GNode>(GeGraphNodes(GetHandle(), false)); }
    std::vector<GNode> GetAllNodes() const { return detail::Items<GNode>(GeGraphNodes(GetHandle(), true)); }
    GNodePtr FindNodeByName(detail::Text name) const {
        return detail::Share<GNode>(GeGraphFindNode(GetHandle(), name.Name()));
    }

    std::vector<GraphPtr> GetAllSubgraphs() const { return detail::SharedItems<Graph>(GeGraphSubgraphs(GetHandle())); }
    GraphPtr GetSubGraph(detail::Text name) const {
        return detail::Share<Graph>(GeGraphFindSubgraph(GetHandle(), name.Name()));
    }
    graphStatus AddSubGraph(const Graph &subgraph) { return GeGraphAddSubgraph(GetHandle(), subgraph.GetHandle()); }
    graphStatus RemoveSubgraph(detail::Text name) { return GeGraphRemoveSubgraph(GetHandle(), name.Name()); }

    graphStatus GetName(AscendString &name) const { return detail::StoreText(GeGraphName(GetHandle()), name); }
    const std::string &GetName() const {
        // The library holds no std::string that the reference could be to, so each name is kept here once.
        static std::mutex lock;
        static std::set<std::string> names;
        const char *name = GeGraphName(GetHandle());
        const std::lock_guard<std::mutex> locked(lock);
        return *names.insert(name ? name : "").first;
    }

    graphStatus SetAttr(detail::Text name, const AttrValue &value) {
        return GeGraphSetAttr(GetHandle(), name.Name(), value.GetHandle());
    }
    template <class T>
    graphStatus GetAttr(detail::Text name, T &value) const {
        return detail::ReadAttr(GeGraphGetAttr(GetHandle(), name.Name()), value);
    }

    // As .air. Loading replaces the graph, unless it fails.
    graphStatus SaveToFile(detail::Text path) const { return GeGraphSaveFile(GetHandle(), path.Name()); }
    graphStatus LoadFromFile(detail::Text path) { return GeGraphLoadFile(GetHandle(), path.Name()); }
    graphStatus SaveToMem(GraphBuffer &buffer) const {
        buffer.bytes_ = detail::Own(GeGraphSaveBytes(GetHandle()));
        return buffer.bytes_ ? GRAPH_SUCCESS : GRAPH_FAILED;
    }
    graphStatus LoadFromMem(const GraphBuffer &buffer) { return LoadFromMem(buffer.GetData(), buffer.GetSize()); }
    graphStatus LoadFromMem(const uint8_t *data, size_t size) { return GeGraphLoadBytes(GetHandle(), data, size); }
    graphStatus LoadFromSerializedModelArray(const void *data, size_t size) {
        return GeGraphLoadBytes(GetHandle(), data, size);
    }

    graphStatus Dump(DumpFormat format, std::ostream &stream) const {
        const auto text = detail::Own(GeGraphDump(GetHandle(), static_cast<int32_t>(format)));
        if (!text) return GRAPH_FAILED;
        stream.write(reinterpret_cast<const char *>(GeBytesData(text.get())),
                     static_cast<std::streamsize>(GeBytesSize(text.get())));
        return stream ? GRAPH_SUCCESS : GeFail("cannot write to the stream");
    }
    graphStatus DumpToFile(DumpFormat format, detail::Text suffix) const {
        return GeGraphDumpToFile(GetHandle(), static_cast<int32_t>(format), suffix.Name());
    }

    Graph(detail::Adopt, GeGraph *handle) : handle_(detail::Own(handle)) {}
    GeGraph *GetHandle() const { return handle_.get(); }
    Graph(const Graph &) = default;
    Graph &operator=(const Graph &) = default;

private:
    struct Outputs {
        void Add(const GeNode *node, detail::Port port) {
            nodes.push_back(node);
            ports.push_back(port);
        }
        void AddAll(const GeNode *node) {
            if (!node) Add(node, 0); // to be refused
            for (size_t port = 0; port < GeNodePortCount(node, GE_OUTPUT); port++) Add(node, port);
        }
        graphStatus Apply(Graph &graph) const {
            return GeGraphSetOutputs(graph.GetHandle(), nodes.data(), ports.data(), nodes.size());
        }
        Graph &Set(Graph &graph) const {
            Apply(graph);
            return graph;
        }

        std::vector<const GeNode *> nodes;
        std::vector<GePort> ports;
    };

    template <class Name>
    Graph &SetNamed(const std::vector<std::pair<Operator, Name>> &outputs) {
        Outputs chosen;
        for (const auto &output : outputs) {
            if (detail::Text(output.second).size)
                chosen.Add(output.first.GetHandle(), output.second);
            else
                chosen.AddAll(output.first.GetHandle());
        }
        return chosen.Set(*this);
    }

    template <class Name>
    graphStatus AppendOpNames(std::vector<Name> &names) const {
        for (const Operator &op : detail::Items<Operator>(GeGraphOps(GetHandle())))
            names.emplace_back(GeNodeName(op.GetHandle()));
        return GRAPH_SUCCESS;
    }

    std::shared_ptr<GeGraph> handle_;
};

// What Operator and GNode could not do before Graph was complete.

inline graphStatus GNode::GetSubgraph(uint32_t index, GraphPtr &subgraph) const {
    subgraph = detail::Share<Graph>(GeNodeSubgraph(GetHandle(), index));
    return subgraph ? GRAPH_SUCCESS : GRAPH_FAILED;
}

inline graphStatus GNode::GetALLSubgraphs(std::vector<GraphPtr> &subgraphs) const {
    GeList *list = GeNodeAllSubgraphs(GetHandle());
    if (!list) return GRAPH_FAILED;
    subgraphs = detail::SharedItems<Graph>(list);
    return GRAPH_SUCCESS;
}

inline graphStatus GNode::SetSubgraph(detail::Text role, const Graph &subgraph) {
    return GeNodeSetSubgraph(GetHandle(), role.Name(), subgraph.GetHandle());
}

inline void Operator::SetSubgraphBuilder(detail::Text role, const SubgraphBuilder &builder) {
    struct Pending {
        SubgraphBuilder build;
        Graph result;

        static const GeGraph *Build(void *user) noexcept {
            auto *self = static_cast<Pending *>(user);
#ifdef __cpp_exceptions
            try {
                self->result = self->build();
            } catch (...) {
                return nullptr;
            }
#else
            self->result = self->build();
#endif
            return self->result.GetHandle();
        }
        static void Release(void *user) noexcept { delete static_cast<Pending *>(user); }
    };
    GeNodeSetSubgraphBuilder(GetHandle(), role.Name(), Pending::Build, Pending::Release, new Pending{builder, Graph()});
}
} // namespace ge

#endif
