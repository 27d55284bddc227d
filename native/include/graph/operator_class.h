// The class Operator. Programs include operator.h, which completes it.
#ifndef GE_GRAPH_OPERATOR_CLASS_H
#define GE_GRAPH_OPERATOR_CLASS_H

#include "attr_value.h"

namespace ge {
class Graph;
using SubgraphBuilder = std::function<Graph()>;

// A node that is made and connected before there is a graph. Copies share one node. A call that can be chained and
// fails changes nothing, and leaves a message for GEGetErrorMsg.
class Operator {
public:
    using Handle = GeNode;

    Operator() = default;
    // A type that is known brings its ports and default attributes.
    explicit Operator(detail::Text type) : handle_(detail::Own(GeNodeCreate(nullptr, type.Name(), true))) {}
    Operator(detail::Text name, detail::Text type) : handle_(Create(name, type, true)) {}

    bool IsEmpty() const { return !handle_; }
    std::string GetName() const { return handle_ ? GeNodeName(GetHandle()) : ""; }
    std::string GetOpType() const { return handle_ ? GeNodeType(GetHandle()) : ""; }
    graphStatus GetName(AscendString &name) const { return detail::StoreText(GeNodeName(GetHandle()), name); }
    graphStatus GetOpType(AscendString &type) const { return detail::StoreText(GeNodeType(GetHandle()), type); }
    size_t GetInputsSize() const { return GeNodePortCount(GetHandle(), GE_INPUT); }
    size_t GetOutputsSize() const { return GeNodePortCount(GetHandle(), GE_OUTPUT); }

    // Without `output`, the source must have just one.
    Operator &SetInput(detail::Port input, const Operator &source, detail::Port output = GE_ONLY_PORT) {
        GeNodeSetInput(GetHandle(), input, source.GetHandle(), output);
        return *this;
    }
    Operator &AddControlInput(const Operator &source) {
        GeNodeAddControlInput(GetHandle(), source.GetHandle());
        return *this;
    }
    graphStatus GetInputConstData(detail::Port input, Tensor &data) const {
        return detail::Store(GeNodeConstInput(GetHandle(), input), data);
    }
    // Describes the outputs, from the descriptions of the inputs and from those that are constants.
    graphStatus InferShapeAndType() { return GeNodeInfer(GetHandle()); }

    Operator &SetAttr(detail::Text name, const AttrValue &value) { return Set(GE_NODE_ITSELF, 0, name, value); }
    // Or else {} would be no value, and not an empty list.
    template <class T = int64_t>
    Operator &SetAttr(detail::Text name, std::initializer_list<T> values) {
        return SetAttr(name, AttrValue(values));
    }
    Operator &SetInputAttr(detail::Port input, detail::Text name, const AttrValue &value) {
        return Set(GE_INPUT, input, name, value);
    }
    Operator &SetOutputAttr(detail::Port output, detail::Text name, const AttrValue &value) {
        return Set(GE_OUTPUT, output, name, value);
    }
    template <class T>
    graphStatus GetAttr(detail::Text name, T &value) const {
        return Get(GE_NODE_ITSELF, 0, name, value);
    }
    template <class T>
    graphStatus GetInputAttr(detail::Port input, detail::Text name, T &value) const {
        return Get(GE_INPUT, input, name, value);
    }
    template <class T>
    graphStatus GetOutputAttr(detail::Port output, detail::Text name, T &value) const {
        return Get(GE_OUTPUT, output, name, value);
    }

    // Copies. An input that nobody has described has the description of its source.
    TensorDesc GetInputDesc(detail::Port input) const { return Described(GE_INPUT, input); }
    TensorDesc GetOutputDesc(detail::Port output) const { return Described(GE_OUTPUT, output); }
    TensorDesc GetInputDescByName(const char *name) const { return GetInputDesc(name); }
    TensorDesc GetOutputDescByName(const char *name) const { return GetOutputDesc(name); }
    graphStatus UpdateInputDesc(detail::Port input, const TensorDesc &desc) {
        return GeNodeSetDesc(GetHandle(), GE_INPUT, input, desc.ToHandle().get());
    }
    graphStatus UpdateOutputDesc(detail::Port output, const TensorDesc &desc) {
        return GeNodeSetDesc(GetHandle(), GE_OUTPUT, output, desc.ToHandle().get());
    }

    // A dynamic port x stands for the ports x0, x1...
    int32_t GetDynamicInputNum(detail::Text name) const {
        return GeNodeDynamicCount(GetHandle(), GE_INPUT, name.Name());
    }
    int32_t GetDynamicOutputNum(detail::Text name) const {
        return GeNodeDynamicCount(GetHandle(), GE_OUTPUT, name.Name());
    }
    TensorDesc GetDynamicInputDesc(detail::Text name, uint32_t i) const { return GetInputDesc(name.Numbered(i)); }
    TensorDesc GetDynamicOutputDesc(detail::Text name, uint32_t i) const { return GetOutputDesc(name.Numbered(i)); }
    graphStatus UpdateDynamicInputDesc(detail::Text name, uint32_t i, const TensorDesc &desc) {
        return UpdateInputDesc(name.Numbered(i), desc);
    }
    graphStatus UpdateDynamicOutputDesc(detail::Text name, uint32_t i, const TensorDesc &desc) {
        return UpdateOutputDesc(name.Numbered(i), desc);
    }

    // What the classes of operator_reg.h are made of. They also serve an Operator that has no class.
    void InputRegister(detail::Text name) { Declare(GE_PART_INPUT, name); }
    void OptionalInputRegister(detail::Text name) { Declare(GE_PART_OPTIONAL_INPUT, name); }
    void OutputRegister(detail::Text name) { Declare(GE_PART_OUTPUT, name); }
    void DynamicInputRegister(detail::Text name, uint32_t count, bool push_back = true) {
        DynamicInputRegisterByIndex(name, count, push_back ? SIZE_MAX : 0);
    }
    void DynamicInputRegisterByIndex(detail::Text name, uint32_t count, size_t place) {
        GeNodeAddDynamic(GetHandle(), GE_INPUT, name.Name(), count, place);
    }
    void DynamicOutputRegister(detail::Text name, uint32_t count, bool push_back = true) {
        GeNodeAddDynamic(GetHandle(), GE_OUTPUT, name.Name(), count, push_back ? SIZE_MAX : 0);
    }
    void SubgraphCountRegister(detail::Text name, uint32_t count) {
        GeNodeAddDynamic(GetHandle(), GE_NODE_ITSELF, name.Name(), count, SIZE_MAX);
    }
    // The builder is called when the operator enters a graph.
    inline void SetSubgraphBuilder(detail::Text role, const SubgraphBuilder &builder);

    Operator(detail::Adopt, GeNode *handle) : handle_(detail::Own(handle)) {}
    GeNode *GetHandle() const { return handle_.get(); }
    Operator(const Operator &) = default;
    Operator &operator=(const Operator &) = default;
    virtual ~Operator() = default;

protected:
    struct Bare {};
    Operator(Bare, const char *type) : handle_(detail::Own(GeNodeCreate(nullptr, type, false))) {}
    Operator(Bare, detail::Text name, const char *type) : handle_(Create(name, type, false)) {}

    void Declare(GePart part, detail::Text name, const GeAttr *fallback = nullptr) {
        GeNodeDeclare(GetHandle(), part, name.Name(), fallback);
    }

private:
    static std::shared_ptr<GeNode> Create(detail::Text name, detail::Text type, bool as_declared) {
        if (name.Name()) return detail::Own(GeNodeCreate(name.data, type.Name(), as_declared));
        GeFail("the name of an operator is null");
        return nullptr;
    }

    TensorDesc Described(GeSide side, detail::Port port) const {
        return TensorDesc(detail::Adopt(), GeNodeGetDesc(GetHandle(), side, port, true));
    }

    template <class T>
    graphStatus Get(GeSide side, detail::Port port, detail::Text name, T &value) const {
        return detail::ReadAttr(GeNodeGetAttr(GetHandle(), side, port, name.Name()), value);
    }

    Operator &Set(GeSide side, detail::Port port, detail::Text name, const AttrValue &value) {
        GeNodeSetAttr(GetHandle(), side, port, name.Name(), value.GetHandle());
        return *this;
    }

    std::shared_ptr<GeNode> handle_;
};
} // namespace ge

#endif
