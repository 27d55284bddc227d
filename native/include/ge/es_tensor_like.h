// An input of an operator's function: a holder, nothing, or numbers that become a constant.
#ifndef GE_ES_TENSOR_LIKE_H
#define GE_ES_TENSOR_LIKE_H

#include "es_tensor_holder.h"

namespace ge {
namespace es {
class EsTensorLike {
public:
    EsTensorLike(const EsTensorHolder &holder) : holder_(holder.GetCTensorHolder()) {}
    EsTensorLike(EsCTensorHolder *holder) : holder_(holder) {}
    EsTensorLike(std::nullptr_t) {}
    EsTensorLike(const std::vector<int64_t> &values) : kind_(kIntegers), integers_(values) {}
    EsTensorLike(const std::vector<float> &values) : kind_(kFloats), floats_(values) {}

    template <class T, class = typename std::enable_if<std::is_arithmetic<T>::value>::type>
    EsTensorLike(T value) : EsTensorLike(std::vector<Widest<T>>(1, static_cast<Widest<T>>(value))) {
        rank_ = 0;
    }
    template <class T, class = typename std::enable_if<std::is_arithmetic<T>::value>::type>
    EsTensorLike(std::initializer_list<T> values)
        : EsTensorLike(std::vector<Widest<T>>(values.begin(), values.end())) {}

    EsCGraphBuilder *GetOwnerBuilder() const { return holder_ ? EsGetOwnerBuilder(holder_) : nullptr; }

    // Numbers are added to the builder, and take the element type of the tensor beside them.
    EsTensorHolder ToTensorHolder(EsCGraphBuilder *builder) const {
        if (kind_ == kHolder) return holder_;
        const int64_t count = kind_ == kFloats ? detail::Count(floats_) : detail::Count(integers_);
        EsCTensorHolder *constant = kind_ == kFloats ? EsCreateConstFloat(builder, floats_.data(), &count, rank_)
                                                     : EsCreateConstInt64(builder, integers_.data(), &count, rank_);
        if (constant) EsSetWeaklyTyped(constant);
        return constant;
    }

private:
    template <class T>
    using Widest = typename std::conditional<std::is_integral<T>::value, int64_t, float>::type;

    enum { kHolder, kIntegers, kFloats } kind_ = kHolder;
    EsCTensorHolder *holder_ = nullptr;
    std::vector<int64_t> integers_;
    std::vector<float> floats_;
    int64_t rank_ = 1;
};

#define GE_ES_ARITHMETIC(sign)                                                                \
    template <class T, class = typename std::enable_if<std::is_arithmetic<T>::value>::type>   \
    EsTensorHolder operator sign(const EsTensorHolder &x, T number) {                         \
        return x sign EsTensorLike(number).ToTensorHolder(EsTensorLike(x).GetOwnerBuilder()); \
    }                                                                                         \
    template <class T, class = typename std::enable_if<std::is_arithmetic<T>::value>::type>   \
    EsTensorHolder operator sign(T number, const EsTensorHolder &x) {                         \
        return EsTensorLike(number).ToTensorHolder(EsTensorLike(x).GetOwnerBuilder()) sign x; \
    }
GE_ES_ARITHMETIC(+)
GE_ES_ARITHMETIC(-)
GE_ES_ARITHMETIC(*)
GE_ES_ARITHMETIC(/)
#undef GE_ES_ARITHMETIC
} // namespace es
} // namespace ge

#endif
