// The value of an attribute, and the C++ types that one can be written from and read into.
#ifndef GE_GRAPH_ATTR_VALUE_H
#define GE_GRAPH_ATTR_VALUE_H

#include <limits>
#include <type_traits>

#include "tensor.h"

// Programs for GE rely on these.
using std::make_shared;
using std::map;
using std::pair;
using std::string;
using std::to_string;
using std::unique_ptr;
using std::vector;

namespace ge {
namespace detail {
// How a T is appended to an attribute, and read from one.
template <class T, class = void>
struct Item;

template <class T, GeAttrKind Kind, class Stored>
struct NumberItem {
    static constexpr GeAttrKind kind = Kind;

    static graphStatus Append(GeAttr *attr, T item) {
        const auto stored = static_cast<Stored>(item);
        return GeAttrAppend(attr, &stored, sizeof stored);
    }

    static graphStatus Read(const GeAttr *attr, size_t index, T &item) {
        Stored stored;
        size_t bytes = 0;
        std::memcpy(&stored, GeAttrItem(attr, index, &bytes), sizeof stored);
        if (Kind == GE_INT && static_cast<Stored>(static_cast<T>(stored)) != stored)
            return GeFail("the attribute does not fit into an integer of this type");
        item = static_cast<T>(stored);
        return GRAPH_SUCCESS;
    }
};

template <class T>
struct Item<T, typename std::enable_if<std::is_integral<T>::value || std::is_enum<T>::value>::type>
    : NumberItem<T, GE_INT, int64_t> {};
template <class T>
struct Item<T, typename std::enable_if<std::is_floating_point<T>::value>::type> : NumberItem<T, GE_FLOAT, float> {};
template <>
struct Item<bool> : NumberItem<bool, GE_BOOL, bool> {};
template <>
struct Item<DataType> : NumberItem<DataType, GE_TYPE, int64_t> {};

template <class T>
struct TextItem {
    static constexpr GeAttrKind kind = GE_STRING;

    static graphStatus Append(GeAttr *attr, Text item) {
        return item.data ? GeAttrAppend(attr, item.data, item.size) : GeFail("the attribute's string is null");
    }

    static graphStatus Read(const GeAttr *attr, size_t index, T &item) {
        size_t bytes = 0;
        const void *data = GeAttrItem(attr, index, &bytes);
        item = T(static_cast<const char *>(data), bytes);
        return GRAPH_SUCCESS;
    }
};

template <>
struct Item<std::string> : TextItem<std::string> {};
template <>
struct Item<AscendString> : TextItem<AscendString> {};
template <>
struct Item<Text> : TextItem<Text> {};
template <>
struct Item<const char *> : TextItem<const char *> {};
template <>
struct Item<char *> : TextItem<char *> {};

template <class Element, GeAttrKind Kind>
struct ArrayItem {
    static constexpr GeAttrKind kind = Kind;

    static graphStatus Append(GeAttr *attr, const std::vector<Element> &item) {
        return GeAttrAppend(attr, item.data(), item.size() * sizeof(Element));
    }

    static graphStatus Read(const GeAttr *attr, size_t index, std::vector<Element> &item) {
        size_t bytes = 0;
        const void *data = GeAttrItem(attr, index, &bytes);
        item.resize(bytes / sizeof(Element));
        if (bytes) std::memcpy(item.data(), data, bytes);
        return GRAPH_SUCCESS;
    }
};

template <>
struct Item<std::vector<uint8_t>> : ArrayItem<uint8_t, GE_BYTES> {};
template <>
struct Item<std::vector<int64_t>> : ArrayItem<int64_t, GE_INTS> {};

template <>
struct Item<Tensor> {
    static constexpr GeAttrKind kind = GE_TENSOR;
    static graphStatus Append(GeAttr *attr, const Tensor &item) { return GeAttrAppend(attr, item.GetHandle(), 0); }
    static graphStatus Read(const GeAttr *attr, size_t index, Tensor &item) {
        return Store(GeAttrTensor(attr, index), item);
    }
};

template <class T, class Values>
std::shared_ptr<GeAttr> MakeAttr(const Values &values, bool is_list) {
    auto attr = Own(GeAttrCreate(Item<T>::kind, is_list));
    for (const auto &value : values)
        if (Item<T>::Append(attr.get(), value) != GRAPH_SUCCESS) return nullptr;
    return attr;
}

template <class T>
graphStatus ReadOne(const GeAttr *attr, T &value) {
    size_t count = 0;
    return GeAttrCount(attr, Item<T>::kind, false, &count) ? GRAPH_FAILED : Item<T>::Read(attr, 0, value);
}
} // namespace detail

// An integer, float, bool, string, DataType or Tensor, or a vector of one of these; a vector of vectors of int64_t; or
// bytes, as a vector of uint8_t. Copies share one value.
class AttrValue {
public:
    AttrValue() : shared_(std::make_shared<std::shared_ptr<GeAttr>>()) {}

    // These let each SetAttr take an AttrValue, where GE has an overload for every type.
    template <class T, class Decayed = typename std::decay<const T>::type,
              class = decltype(detail::Item<Decayed>::kind)>
    AttrValue(const T &value) : AttrValue() {
        *shared_ = detail::MakeAttr<Decayed>(std::initializer_list<Decayed>{value}, false);
    }
    template <class T>
    AttrValue(const std::vector<T> &values) : AttrValue() {
        *shared_ = detail::MakeAttr<T>(values, true);
    }
    AttrValue(const std::vector<uint8_t> &bytes) : AttrValue() {
        *shared_ = detail::MakeAttr<std::vector<uint8_t>>(std::initializer_list<std::vector<uint8_t>>{bytes}, false);
    }
    AttrValue(std::initializer_list<int64_t> values) : AttrValue(std::vector<int64_t>(values)) {}
    template <class T, class = decltype(detail::Item<T>::kind)>
    AttrValue(std::initializer_list<T> values) : AttrValue(std::vector<T>(values)) {}

    graphStatus SetAttrValue(const AttrValue &value) const {
        if (!value.GetHandle()) return GeFail("the value is empty, or a null string");
        *shared_ = *value.shared_;
        return GRAPH_SUCCESS;
    }

    // Fails, and leaves `value` alone, if the attribute holds something else.
    template <class T>
    graphStatus GetAttrValue(T &value) const {
        return detail::ReadOne(GetHandle(), value);
    }
    graphStatus GetAttrValue(std::vector<uint8_t> &bytes) const { return detail::ReadOne(GetHandle(), bytes); }
    graphStatus GetAttrValue(AttrValue &value) const { return value.SetAttrValue(*this); }
    template <class T>
    graphStatus GetAttrValue(std::vector<T> &values) const {
        size_t count = 0;
        if (GeAttrCount(GetHandle(), detail::Item<T>::kind, true, &count)) return GRAPH_FAILED;
        std::vector<T> items;
        for (size_t i = 0; i < count; i++) {
            T item = T();
            if (detail::Item<T>::Read(GetHandle(), i, item)) return GRAPH_FAILED;
            items.push_back(item);
        }
        values.swap(items);
        return GRAPH_SUCCESS;
    }

    AttrValue(detail::Adopt, GeAttr *handle) : AttrValue() { *shared_ = detail::Own(handle); }
    const GeAttr *GetHandle() const { return shared_->get(); }
    AttrValue(const AttrValue &) = default;
    AttrValue &operator=(const AttrValue &) = default;

private:
    std::shared_ptr<std::shared_ptr<GeAttr>> shared_;
};

namespace detail {
template <class T>
graphStatus ReadAttr(GeAttr *handle, T &value) {
    return handle ? AttrValue(Adopt(), handle).GetAttrValue(value) : GRAPH_FAILED;
}
} // namespace detail
} // namespace ge

#endif
