// An output of a node in a builder.
#ifndef GE_ES_TENSOR_HOLDER_H
#define GE_ES_TENSOR_HOLDER_H

#include "../graph/graph.h"
#include "es_Add_c.h"
#include "es_Div_c.h"
#include "es_Mul_c.h"
#include "es_Sub_c.h"
#include "esb_funcs.h"

namespace ge {
namespace detail {
template <class T>
using IfInteger = typename std::enable_if<std::is_integral<T>::value && !std::is_same<T, bool>::value>::type;

template <class T>
int64_t Count(const std::vector<T> &items) {
    return static_cast<int64_t>(items.size());
}
} // namespace detail

namespace es {
// It lives as long as its builder. A call that fails gives a holder whose C holder is null, and so does each call that
// is then given that one.
class EsTensorHolder {
public:
    EsTensorHolder() = default;
    EsTensorHolder(EsCTensorHolder *holder) : holder_(holder) {}

    EsTensorHolder operator+(const EsTensorHolder &other) const { return EsAdd(holder_, other.holder_); }
    EsTensorHolder operator-(const EsTensorHolder &other) const { return EsSub(holder_, other.holder_); }
    EsTensorHolder operator*(const EsTensorHolder &other) const { return EsMul(holder_, other.holder_); }
    EsTensorHolder operator/(const EsTensorHolder &other) const { return EsDiv(holder_, other.holder_); }

    EsTensorHolder &SetDataType(DataType type) {
        EsSetDataType(holder_, static_cast<C_DataType>(type));
        return *this;
    }
    EsTensorHolder &SetFormat(Format format) {
        EsSetFormat(holder_, static_cast<C_Format>(format));
        return *this;
    }
    EsTensorHolder &SetShape(const std::vector<int64_t> &dims) {
        EsSetShape(holder_, dims.data(), detail::Count(dims));
        return *this;
    }
    EsTensorHolder &SetOriginSymbolShape(const std::vector<const char *> &dims) {
        EsSetOriginSymbolShape(holder_, dims.data(), detail::Count(dims));
        return *this;
    }

    // On the output's description.
    template <class T, class = detail::IfInteger<T>>
    Status SetAttr(const char *name, T value) {
        return EsSetInt64AttrForTensor(holder_, name, static_cast<int64_t>(value));
    }
    Status SetAttr(const char *name, const char *value) { return EsSetStringAttrForTensor(holder_, name, value); }
    Status SetAttr(const char *name, bool value) { return EsSetBoolAttrForTensor(holder_, name, value); }

    template <class T, class = detail::IfInteger<T>>
    Status SetAttrForNode(const char *name, T value) {
        return EsSetInt64AttrForNode(holder_, name, static_cast<int64_t>(value));
    }
    Status SetAttrForNode(const char *name, const char *value) { return EsSetStringAttrForNode(holder_, name, value); }
    Status SetAttrForNode(const char *name, bool value) { return EsSetBoolAttrForNode(holder_, name, value); }

    // This holder's node runs after those of `sources`.
    Status AddControlEdge(const std::vector<EsTensorHolder> &sources) const {
        return EsAddControlEdge(holder_, ToC(sources).data(), detail::Count(sources));
    }

    GNode *GetProducer() const { return reinterpret_cast<GNode *>(EsGetProducer(holder_)); }
    int32_t GetProducerOutIndex() const { return EsGetProducerOutIndex(holder_); }
    EsCTensorHolder *GetCTensorHolder() const { return holder_; }

    static std::vector<EsCTensorHolder *> ToC(const std::vector<EsTensorHolder> &holders) {
        std::vector<EsCTensorHolder *> converted;
        converted.reserve(holders.size());
        for (const EsTensorHolder &holder : holders) converted.push_back(holder.holder_);
        return converted;
    }

private:
    EsCTensorHolder *holder_ = nullptr;
};
} // namespace es
} // namespace ge

#endif
