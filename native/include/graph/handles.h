// What the inline classes share: owning the handles of the C functions, and passing arguments to those.
#ifndef GE_GRAPH_HANDLES_H
#define GE_GRAPH_HANDLES_H

#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ascend_string.h"
#include "c_abi.h"

namespace ge {
namespace detail {
template <class T>
std::shared_ptr<T> Own(T *handle) {
    return handle ? std::shared_ptr<T>(handle, GeRelease) : nullptr;
}

// Chooses the constructor that takes over a handle, which no conversion may reach by accident.
struct Adopt {};

// Stores a new handle as a T, unless the call that made it has failed.
template <class T, class Handle>
graphStatus Store(Handle *handle, T &result) {
    if (!handle) return GRAPH_FAILED;
    result = T(Adopt(), handle);
    return GRAPH_SUCCESS;
}

template <class T, class Handle>
std::shared_ptr<T> Share(Handle *handle) {
    return handle ? std::make_shared<T>(Adopt(), handle) : nullptr;
}

// Takes over a list, and gives its items as T.
template <class T>
std::vector<T> Items(GeList *handle) {
    const auto list = Own(handle);
    std::vector<T> items;
    items.reserve(GeListSize(handle));
    for (size_t i = 0; i < GeListSize(handle); i++)
        items.emplace_back(Adopt(), static_cast<typename T::Handle *>(GeListTake(handle, i)));
    return items;
}

template <class T>
graphStatus StoreItems(GeList *handle, std::vector<T> &result) {
    if (!handle) return GRAPH_FAILED;
    result = Items<T>(handle);
    return GRAPH_SUCCESS;
}

template <class T>
std::vector<std::shared_ptr<T>> SharedItems(GeList *handle) {
    std::vector<std::shared_ptr<T>> items;
    for (const T &item : Items<T>(handle)) items.push_back(std::make_shared<T>(item));
    return items;
}

template <class T>
std::vector<const typename T::Handle *> Handles(const std::vector<T> &objects) {
    std::vector<const typename T::Handle *> handles;
    handles.reserve(objects.size());
    for (const T &object : objects) handles.push_back(object.GetHandle());
    return handles;
}

inline graphStatus StoreText(const char *text, AscendString &result) {
    if (!text) return GRAPH_FAILED;
    result = text;
    return GRAPH_SUCCESS;
}

// A parameter that borrows any of the three kinds of string, where GE has an overload for each.
struct Text {
    Text(const char *text) : data(text), size(text ? std::strlen(text) : 0) {}
    Text(const std::string &text) : data(text.c_str()), size(text.size()) {}
    Text(const AscendString &text) : data(text.GetString()), size(text.GetLength()) {}

    // NULL, which the C functions refuse, if a null character would cut it short.
    const char *Name() const { return data && std::strlen(data) == size ? data : nullptr; }
    std::string Numbered(size_t number) const { return std::string(data ? data : "", size) + std::to_string(number); }

    const char *data;
    size_t size;
};

// A parameter that names a port, or gives its index.
struct Port : GePort {
    template <class T, class = typename std::enable_if<std::is_integral<T>::value || std::is_enum<T>::value>::type>
    Port(T number) : GePort{nullptr, static_cast<int64_t>(number)} {}
    Port(const char *text) : GePort{text, -1} {}
    Port(const std::string &text) : GePort{text.c_str(), -1} {}
    Port(const AscendString &text) : GePort{text.GetString(), -1} {}
};

// A parameter that borrows a map of either kind of string.
class Options {
public:
    Options() = default;
    Options(const std::map<AscendString, AscendString> &options) { Add(options); }
    Options(const std::map<std::string, std::string> &options) { Add(options); }
    Options(std::initializer_list<std::pair<Text, Text>> options) { Add(options); }

    operator GeOptions() const { return GeOptions{strings_.data(), strings_.size() / 2}; }

private:
    template <class Pairs>
    void Add(const Pairs &pairs) {
        for (const auto &pair : pairs) {
            strings_.push_back(Text(pair.first).Name());
            strings_.push_back(Text(pair.second).Name());
        }
    }

    std::vector<const char *> strings_;
};
} // namespace detail
} // namespace ge

#endif
