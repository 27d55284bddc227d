// The class GNode. Programs include gnode.h, which completes it.
#ifndef GE_GRAPH_GNODE_CLASS_H
#define GE_GRAPH_GNODE_CLASS_H

#include "attr_value.h"

namespace ge {
class GNode;
class Graph;
using GNodePtr = std::shared_ptr<GNode>;
using GraphPtr = std::shared_ptr<Graph>;
using ConstGraphPtr = std::shared_ptr<const Graph>;

// A node of a graph. Copies share one node, and keep its graph alive.
class GNode {
public:
    using Handle = GeNode;
    using End = std::pair<GNodePtr, int32_t>; // of an edge

    GNode() = default;

    graphStatus GetName(AscendString &name) const { return detail::StoreText(GeNodeName(GetHandle()), name); }
    graphStatus GetType(AscendString &type) const { return detail::StoreText(GeNodeType(GetHandle()), type); }

    // A null pointer and -1 if the input is not connected.
    End GetInDataNodesAndPortIndexs(int32_t input) const {
        const std::vector<End> ends = Ends(GE_INPUT, input);
        return ends.empty() ? End(nullptr, -1) : ends.front();
    }
    std::vector<End> GetOutDataNodesAndPortIndexs(int32_t output) const { return Ends(GE_OUTPUT, output); }
    std::vector<GNodePtr> GetInControlNodes() const { return Controls(GE_INPUT); }
    std::vector<GNodePtr> GetOutControlNodes() const { return Controls(GE_OUTPUT); }
    size_t GetInputsSize() const { return GeNodePortCount(GetHandle(), GE_INPUT); }
    size_t GetOutputsSize() const { return GeNodePortCount(GetHandle(), GE_OUTPUT); }

    graphStatus GetInputIndexByName(const AscendString &name, int32_t &index) const {
        return GeNodeFindPort(GetHandle(), GE_INPUT, detail::Port(name), &index);
    }
    graphStatus GetOutputIndexByName(const AscendString &name, int32_t &index) const {
        return GeNodeFindPort(GetHandle(), GE_OUTPUT, detail::Port(name), &index);
    }
    graphStatus GetInputDesc(int32_t input, TensorDesc &desc) const {
        return detail::Store(GeNodeGetDesc(GetHandle(), GE_INPUT, detail::Port(input), false), desc);
    }
    graphStatus GetOutputDesc(int32_t output, TensorDesc &desc) const {
        return detail::Store(GeNodeGetDesc(GetHandle(), GE_OUTPUT, detail::Port(output), false), desc);
    }
    graphStatus UpdateInputDesc(int32_t input, const TensorDesc &desc) {
        return GeNodeSetDesc(GetHandle(), GE_INPUT, detail::Port(input), desc.ToHandle().get());
    }
    graphStatus UpdateOutputDesc(int32_t output, const TensorDesc &desc) {
        return GeNodeSetDesc(GetHandle(), GE_OUTPUT, detail::Port(output), desc.ToHandle().get());
    }
    graphStatus GetInputConstData(int32_t input, Tensor &data) const {
        return detail::Store(GeNodeConstInput(GetHandle(), detail::Port(input)), data);
    }

    bool HasAttr(detail::Text name) const { return GeNodeHasAttr(GetHandle(), name.Name()); }
    template <class T>
    graphStatus GetAttr(detail::Text name, T &value) const {
        return Get(GE_NODE_ITSELF, 0, name, value);
    }
    template <class T>
    graphStatus GetInputAttr(detail::Text name, uint32_t input, T &value) const {
        return Get(GE_INPUT, input, name, value);
    }
    template <class T>
    graphStatus GetOutputAttr(detail::Text name, uint32_t output, T &value) const {
        return Get(GE_OUTPUT, output, name, value);
    }
    graphStatus SetAttr(detail::Text name, const AttrValue &value) const { return Set(GE_NODE_ITSELF, 0, name, value); }
    graphStatus SetInputAttr(detail::Text name, uint32_t input, const AttrValue &value) const {
        return Set(GE_INPUT, input, name, value);
    }
    graphStatus SetOutputAttr(detail::Text name, uint32_t output, const AttrValue &value) const {
        return Set(GE_OUTPUT, output, name, value);
    }

    inline graphStatus GetSubgraph(uint32_t index, GraphPtr &subgraph) const;
    // With those that are nested in them.
    inline graphStatus GetALLSubgraphs(std::vector<GraphPtr> &subgraphs) const;
    // The role is the declared name, such as "then_branch".
    inline graphStatus SetSubgraph(detail::Text role, const Graph &subgraph);

    GNode(detail::Adopt, GeNode *handle) : handle_(detail::Own(handle)) {}
    GeNode *GetHandle() const { return handle_.get(); }

private:
    std::vector<End> Ends(GeSide side, detail::Port port) const {
        const auto list = detail::Own(GeNodeDataEdges(GetHandle(), side, port));
        std::vector<End> ends;
        ends.reserve(GeListSize(list.get()));
        for (size_t i = 0; i < GeListSize(list.get()); i++)
            ends.emplace_back(detail::Share<GNode>(static_cast<GeNode *>(GeListTake(list.get(), i))),
                              GeListPort(list.get(), i));
        return ends;
    }

    std::vector<GNodePtr> Controls(GeSide side) const {
        return detail::SharedItems<GNode>(GeNodeControlEdges(GetHandle(), side));
    }

    template <class T>
    graphStatus Get(GeSide side, detail::Port port, detail::Text name, T &value) const {
        return detail::ReadAttr(GeNodeGetAttr(GetHandle(), side, port, name.Name()), value);
    }

    graphStatus Set(GeSide side, detail::Port port, detail::Text name, const AttrValue &value) const {
        return GeNodeSetAttr(GetHandle(), side, port, name.Name(), value.GetHandle());
    }

    std::shared_ptr<GeNode> handle_;
};
} // namespace ge

#endif
