// What all C functions share: handles, checks of arguments, and turning exceptions into statuses.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "graph/c_abi.h"
#include "graph/ge_error_codes.h"

namespace ge::core {
struct Error : std::runtime_error {
    Error(GeStatus code, const std::string &message) : std::runtime_error(message), status(code) {}
    GeStatus status;
};

template <class... Parts>
std::string join(const Parts &...parts) {
    std::string text;
    const auto append = [&text](const auto &part) {
        if constexpr (std::is_integral_v<std::decay_t<decltype(part)>>)
            text += std::to_string(part);
        else
            text += part;
    };
    (append(parts), ...);
    return text;
}

template <class... Parts>
[[noreturn, gnu::cold]] void fail(const Parts &...parts) {
    throw Error(GRAPH_FAILED, join(parts...));
}

// Fails with the text of errno, after the words given.
[[noreturn]] void fail_from_errno(const std::string &what);

// Records the exception that is being handled, and gives its status.
GeStatus report_exception() noexcept;

// The body of each C function goes through one of these two.
template <class Body>
GeStatus status_of(const Body &body) noexcept {
    try {
        body();
        return GRAPH_SUCCESS;
    } catch (...) {
        return report_exception();
    }
}

template <class Body, class Result = std::invoke_result_t<Body>>
Result value_of(const Body &body, Result failed = Result()) noexcept {
    try {
        return body();
    } catch (...) {
        report_exception();
        return failed;
    }
}

[[noreturn]] void fail_null(const char *role);

template <class T>
T &given(T *pointer, const char *role) {
    if (!pointer) fail_null(role);
    return *pointer;
}

inline std::string text_of(const char *text, const char *role) { return &given(text, role); }

// A count of items at a pointer, which may be null if there are none.
size_t checked_count(const void *items, int64_t count, const char *role);

template <class T>
std::vector<std::remove_const_t<T>> array_of(T *items, int64_t count, const char *role) {
    return {items, items + checked_count(items, count, role)};
}

// Bytes that several owners may share.
struct Buffer {
    static Buffer allocate(size_t size);
    static Buffer copy_of(const void *data, size_t size);

    std::string_view view() const { return {reinterpret_cast<const char *>(data.get()), size}; }

    std::shared_ptr<uint8_t> data;
    size_t size = 0;
};

// The base of each handle, so that GeRelease can take any.
struct Object {
    virtual ~Object() = default;
};

template <class T>
struct Holding : Object {
    explicit Holding(T held = T()) : value(std::move(held)) {}
    T value;
};
} // namespace ge::core

struct GeBytes : ge::core::Holding<ge::core::Buffer> {
    using Holding::Holding;
};

struct GeList : ge::core::Object {
    struct Item {
        std::unique_ptr<Object> object;
        int32_t port;
    };

    void add(Object *object, int32_t port = -1) { items.push_back(Item{std::unique_ptr<Object>(object), port}); }

    // A list of the handles that `make` gives for the items of a range.
    template <class Range, class Make>
    static GeList *of(const Range &range, const Make &make) {
        auto list = std::make_unique<GeList>();
        for (const auto &item : range) list->add(make(item));
        return list.release();
    }

    std::vector<Item> items;
};
