// Declaring a class ge::op::X for a type of operator, inside namespace ge:
//
//     REG_OP(Scale)
//         .INPUT(x, TensorType({DT_FLOAT}))
//         .OUTPUT(y, TensorType({DT_FLOAT}))
//         .ATTR(factor, Float, 1.0)
//         .OP_END_FACTORY_REG(Scale)
//
// Each macro ends the function that the one before it has left open, with a call to a function of its own. So the
// constructor declares all parts, in order. The lists of types are ignored: the compiler checks types.
#ifndef GE_GRAPH_OPERATOR_REG_H
#define GE_GRAPH_OPERATOR_REG_H

#include "operator_factory.h"

namespace ge {
namespace detail {
// What the dot between two macros applies to.
struct Chain {
    void Next() const {}
};

struct Texts : std::vector<std::string> {
    Texts(std::initializer_list<Text> texts) { Add(texts); }
    Texts(const std::vector<std::string> &texts) { Add(texts); }
    Texts(const std::vector<AscendString> &texts) { Add(texts); }

private:
    template <class List>
    void Add(const List &texts) {
        for (const Text text : texts) emplace_back(text.data ? text.data : "", text.size);
    }
};

// What a setter takes for an attribute of the type T.
template <class T>
struct Argument {
    using Type = T;
};
template <>
struct Argument<std::string> {
    using Type = Text;
};
template <>
struct Argument<std::vector<std::string>> {
    using Type = Texts;
};
} // namespace detail

using OpInt = int64_t;
using OpFloat = float;
using OpBool = bool;
using OpString = std::string;
using OpAscendString = AscendString;
using OpType = DataType;
using OpTensor = Tensor;
using OpBytes = std::vector<uint8_t>;
using OpListInt = std::vector<int64_t>;
using OpListFloat = std::vector<float>;
using OpListBool = std::vector<bool>;
using OpListString = std::vector<std::string>;
using OpListAscendString = std::vector<AscendString>;
using OpListType = std::vector<DataType>;
using OpListTensor = std::vector<Tensor>;
using OpListListInt = std::vector<std::vector<int64_t>>;
} // namespace ge

// clang-format off
#define REG_OP(X)                                                                                                      \
    namespace op {                                                                                                     \
    class X : public ::ge::Operator {                                                                                  \
        using Self = X;                                                                                                \
    public:                                                                                                            \
        X() : ::ge::Operator(Bare(), #X) { DeclareAll(); }                                                             \
        explicit X(::ge::detail::Text name) : ::ge::Operator(Bare(), name, #X) { DeclareAll(); }                       \
    private:                                                                                                           \
        void DeclareAll() { ::ge::detail::Chain()

#define GE_OP_PART_BEGIN(function) Next(); function(); } public:
#define GE_OP_PART_END(function, ...) private: void function() { Declare(__VA_ARGS__); ::ge::detail::Chain()

#define GE_OP_INPUT(x, part)                                                                                           \
    GE_OP_PART_BEGIN(declare_input_##x)                                                                                \
    static const char *name_in_##x() { return #x; }                                                                    \
    Self &set_input_##x(const ::ge::Operator &source, ::ge::detail::Port output = GE_ONLY_PORT) {                      \
        SetInput(#x, source, output);                                                                                  \
        return *this;                                                                                                  \
    }                                                                                                                  \
    Self &set_input_##x##_by_name(const ::ge::Operator &source, const char *output) {                                  \
        return set_input_##x(source, output);                                                                          \
    }                                                                                                                  \
    ::ge::TensorDesc get_input_desc_##x() const { return GetInputDesc(#x); }                                           \
    ::ge::graphStatus update_input_desc_##x(const ::ge::TensorDesc &desc) { return UpdateInputDesc(#x, desc); }        \
    GE_OP_PART_END(declare_input_##x, part, #x)

#define INPUT(x, ...) GE_OP_INPUT(x, GE_PART_INPUT)
#define OPTIONAL_INPUT(x, ...) GE_OP_INPUT(x, GE_PART_OPTIONAL_INPUT)

#define OUTPUT(y, ...)                                                                                                 \
    GE_OP_PART_BEGIN(declare_output_##y)                                                                               \
    static const char *name_out_##y() { return #y; }                                                                   \
    ::ge::TensorDesc get_output_desc_##y() const { return GetOutputDesc(#y); }                                         \
    ::ge::graphStatus update_output_desc_##y(const ::ge::TensorDesc &desc) { return UpdateOutputDesc(#y, desc); }      \
    GE_OP_PART_END(declare_output_##y, GE_PART_OUTPUT, #y)

#define DYNAMIC_INPUT(x, ...)                                                                                          \
    GE_OP_PART_BEGIN(declare_input_##x)                                                                                \
    Self &create_dynamic_input_##x(uint32_t count, bool push_back = true) {                                            \
        DynamicInputRegister(#x, count, push_back);                                                                    \
        return *this;                                                                                                  \
    }                                                                                                                  \
    Self &create_dynamic_input_byindex_##x(uint32_t count, size_t place) {                                             \
        DynamicInputRegisterByIndex(#x, count, place);                                                                 \
        return *this;                                                                                                  \
    }                                                                                                                  \
    Self &set_dynamic_input_##x(uint32_t i, const ::ge::Operator &source, ::ge::detail::Port output = GE_ONLY_PORT) {  \
        SetInput(::ge::detail::Text(#x).Numbered(i), source, output);                                                  \
        return *this;                                                                                                  \
    }                                                                                                                  \
    ::ge::TensorDesc get_dynamic_input_desc_##x(uint32_t i) const { return GetDynamicInputDesc(#x, i); }               \
    ::ge::graphStatus update_dynamic_input_desc_##x(uint32_t i, const ::ge::TensorDesc &desc) {                        \
        return UpdateDynamicInputDesc(#x, i, desc);                                                                    \
    }                                                                                                                  \
    GE_OP_PART_END(declare_input_##x, GE_PART_DYNAMIC_INPUT, #x)

#define DYNAMIC_OUTPUT(y, ...)                                                                                         \
    GE_OP_PART_BEGIN(declare_output_##y)                                                                               \
    Self &create_dynamic_output_##y(uint32_t count, bool push_back = true) {                                           \
        DynamicOutputRegister(#y, count, push_back);                                                                   \
        return *this;                                                                                                  \
    }                                                                                                                  \
    ::ge::TensorDesc get_dynamic_output_desc_##y(uint32_t i) const { return GetDynamicOutputDesc(#y, i); }             \
    ::ge::graphStatus update_dynamic_output_desc_##y(uint32_t i, const ::ge::TensorDesc &desc) {                       \
        return UpdateDynamicOutputDesc(#y, i, desc);                                                                   \
    }                                                                                                                  \
    GE_OP_PART_END(declare_output_##y, GE_PART_DYNAMIC_OUTPUT, #y)

#define GE_OP_ATTR(a, Held, fallback)                                                                                  \
    GE_OP_PART_BEGIN(declare_attr_##a)                                                                                 \
    static const char *name_attr_##a() { return #a; }                                                                  \
    Self &set_attr_##a(const ::ge::detail::Argument<Held>::Type &value) {                                              \
        SetAttr(#a, value);                                                                                            \
        return *this;                                                                                                  \
    }                                                                                                                  \
    Held get_attr_##a() const {                                                                                        \
        Held value = Held();                                                                                           \
        GetAttr(#a, value);                                                                                            \
        return value;                                                                                                  \
    }                                                                                                                  \
    template <class T>                                                                                                 \
    ::ge::graphStatus get_attr_##a(T &value) const { return GetAttr(#a, value); }                                      \
    GE_OP_PART_END(declare_attr_##a, GE_PART_ATTR, #a, fallback)

#define ATTR(a, Kind, ...) GE_OP_ATTR(a, ::ge::Op##Kind, ::ge::AttrValue(::ge::Op##Kind(__VA_ARGS__)).GetHandle())
#define REQUIRED_ATTR(a, Kind) GE_OP_ATTR(a, ::ge::Op##Kind, nullptr)

#define GRAPH(g)                                                                                                       \
    GE_OP_PART_BEGIN(declare_graph_##g)                                                                                \
    Self &set_subgraph_builder_##g(const ::ge::SubgraphBuilder &builder) {                                             \
        SetSubgraphBuilder(#g, builder);                                                                               \
        return *this;                                                                                                  \
    }                                                                                                                  \
    GE_OP_PART_END(declare_graph_##g, GE_PART_GRAPH, #g)

#define DYNAMIC_GRAPH(g)                                                                                               \
    GE_OP_PART_BEGIN(declare_graph_##g)                                                                                \
    Self &create_dynamic_subgraph_##g(uint32_t count) {                                                                \
        SubgraphCountRegister(#g, count);                                                                              \
        return *this;                                                                                                  \
    }                                                                                                                  \
    Self &set_dynamic_subgraph_builder_##g(uint32_t i, const ::ge::SubgraphBuilder &builder) {                         \
        SetSubgraphBuilder(::ge::detail::Text(#g).Numbered(i), builder);                                               \
        return *this;                                                                                                  \
    }                                                                                                                  \
    GE_OP_PART_END(declare_graph_##g, GE_PART_DYNAMIC_GRAPH, #g)

#define DATATYPE(...) Next(); ::ge::detail::Chain()

// Ends the class of an operator that the library knows already.
#define GE_OP_END Next(); } }; }
// Ends a class, and makes its type known to OperatorFactory.
#define OP_END_FACTORY_REG(X)                                                                                          \
    Next(); } };                                                                                                       \
    static const ::ge::graphStatus registered_##X __attribute__((unused)) = GeRegisterType(X(#X).GetHandle());         \
    }
// clang-format on

#endif
