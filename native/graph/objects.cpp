#include "objects.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <system_error>

namespace ge::core {
namespace {
constexpr size_t kAlignment = 64;
// An array, so that reporting allocates nothing, and still works while the process exits.
thread_local char last_error[8192];
} // namespace

void fail_from_errno(const std::string &what) { fail(what, ": ", std::generic_category().message(errno)); }

void fail_null(const char *role) { throw Error(GRAPH_PARAM_INVALID, join(role, " is null or invalid")); }

GeStatus report_exception() noexcept {
    try {
        throw;
    } catch (const Error &error) {
        GeFail(error.what());
        return error.status;
    } catch (const std::bad_alloc &) {
        return GeFail("there is not enough memory");
    } catch (const std::exception &error) {
        return GeFail(error.what());
    } catch (...) {
        return GeFail("a callback has thrown an exception");
    }
}

size_t checked_count(const void *items, int64_t count, const char *role) {
    if (count < 0) throw Error(GRAPH_PARAM_INVALID, join("the length of ", role, " cannot be ", count));
    if (count && !items) fail_null(role);
    return static_cast<size_t>(count);
}

Buffer Buffer::allocate(size_t size) {
    void *memory = nullptr;
    if (size == 0) return {};
    if (size > PTRDIFF_MAX || posix_memalign(&memory, kAlignment, size) != 0) throw std::bad_alloc();
    return {std::shared_ptr<uint8_t>(static_cast<uint8_t *>(memory), std::free), size};
}

Buffer Buffer::copy_of(const void *data, size_t size) {
    Buffer copy = allocate(checked_count(data, static_cast<int64_t>(size), "the data"));
    if (size) std::memcpy(copy.data.get(), data, size);
    return copy;
}
} // namespace ge::core

using namespace ge::core;

const char *GeLastError() { return last_error; }

GeStatus GeFail(const char *message) {
    if (message != last_error) std::snprintf(last_error, sizeof last_error, "%s", message ? message : "");
    return ge::GRAPH_FAILED;
}

void GeRelease(void *handle) { delete static_cast<Object *>(handle); }

uint8_t *GeBytesData(const GeBytes *bytes) { return bytes ? bytes->value.data.get() : nullptr; }

size_t GeBytesSize(const GeBytes *bytes) { return bytes ? bytes->value.size : 0; }

size_t GeListSize(const GeList *list) { return list ? list->items.size() : 0; }

void *GeListTake(GeList *list, size_t index) {
    if (index < GeListSize(list) && list->items[index].object) return list->items[index].object.release();
    GeFail("the list has no such item");
    return nullptr;
}

int32_t GeListPort(const GeList *list, size_t index) { return index < GeListSize(list) ? list->items[index].port : -1; }
