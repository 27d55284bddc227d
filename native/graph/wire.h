// Protobuf's wire format. The library links no protobuf, so that it cannot clash with a program's own.
#pragma once

#include "objects.h"

namespace ge::core {
// A message that is being written. It refers to large payloads, so nesting it copies none.
class Encoder {
public:
    void number(uint32_t field, uint64_t value);
    void float32(uint32_t field, std::string_view bytes);
    void bytes(uint32_t field, std::string_view value);
    void payload(uint32_t field, const Buffer &value);
    void message(uint32_t field, const Encoder &inner);
    // The items of a packed field, and fields that are encoded already.
    void varint(uint64_t value);
    void raw(std::string_view encoded);

    size_t size() const { return size_; }
    // Valid until the next change.
    std::vector<std::string_view> pieces() const;
    Buffer flatten() const;

private:
    void header(uint32_t field, size_t length);

    std::vector<std::pair<std::string, Buffer>> earlier_; // each payload, after the bytes before it
    std::string tail_;
    size_t size_ = 0;
};

// A field as it was read. Each accessor fails if it is of another wire type.
struct Field {
    int64_t integer() const;
    std::string_view bytes() const;
    // The one item of a repeated field, or all that are packed into it. Floats come as their bytes.
    std::vector<int64_t> integers() const;
    std::vector<std::string> floats() const;

    uint32_t number, wire_type;
    uint64_t varint;
    std::string_view content;
    std::string_view encoded; // with its tag
};

struct Damaged : std::exception {};

// Throws Damaged.
std::vector<Field> fields_of(std::string_view message);
} // namespace ge::core
