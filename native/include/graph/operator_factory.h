// Operators by the names of their types: the engine's own, and those that the program declares with REG_OP.
#ifndef GE_GRAPH_OPERATOR_FACTORY_H
#define GE_GRAPH_OPERATOR_FACTORY_H

#include "operator.h"

namespace ge {
class OperatorFactory {
public:
    // An empty operator if the type is not known.
    static Operator CreateOperator(detail::Text name, detail::Text type) {
        if (IsExistOp(type)) return Operator(name, type);
        GeFail(("there is no operator of the type '" + std::string(type.data ? type.data : "") + "'").c_str());
        return Operator();
    }

    static bool IsExistOp(detail::Text type) { return GeIsKnownType(type.Name()); }
    static graphStatus GetOpsTypeList(std::vector<AscendString> &types) { return List(types); }
    static graphStatus GetOpsTypeList(std::vector<std::string> &types) { return List(types); }

private:
    template <class Name>
    static graphStatus List(std::vector<Name> &types) {
        const auto list = detail::Own(GeKnownTypes());
        types.clear();
        for (size_t i = 0; i < GeListSize(list.get()); i++) {
            const auto name = detail::Own(static_cast<GeBytes *>(GeListTake(list.get(), i)));
            types.emplace_back(reinterpret_cast<const char *>(GeBytesData(name.get())), GeBytesSize(name.get()));
        }
        return list ? GRAPH_SUCCESS : GRAPH_FAILED;
    }
};
} // namespace ge

#endif
