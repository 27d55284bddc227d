#include "wire.h"

#include <cstring>

namespace ge::core {
namespace {
enum WireType : uint32_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

uint64_t take_varint(std::string_view &rest) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && !rest.empty(); shift += 7) {
        const auto byte = static_cast<uint8_t>(rest.front());
        rest.remove_prefix(1);
        value |= static_cast<uint64_t>(byte & 0x7F) << shift;
        if (byte < 0x80) return value;
    }
    throw Damaged();
}

std::string_view take_bytes(std::string_view &rest, uint64_t count) {
    if (count > rest.size()) throw Damaged();
    const std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(count);
    return taken;
}
} // namespace

void Encoder::varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7, size_++) tail_ += static_cast<char>(value | 0x80);
    tail_ += static_cast<char>(value);
    size_++;
}

void Encoder::raw(std::string_view encoded) {
    tail_ += encoded;
    size_ += encoded.size();
}

void Encoder::header(uint32_t field, size_t length) {
    varint(field << 3 | kDelimited);
    varint(length);
}

void Encoder::number(uint32_t field, uint64_t value) {
    varint(field << 3 | kVarint);
    varint(value);
}

void Encoder::float32(uint32_t field, std::string_view bytes) {
    varint(field << 3 | kFixed32);
    raw(bytes);
}

void Encoder::bytes(uint32_t field, std::string_view value) {
    header(field, value.size());
    raw(value);
}

void Encoder::payload(uint32_t field, const Buffer &value) {
    header(field, value.size);
    earlier_.emplace_back(std::move(tail_), value);
    tail_.clear();
    size_ += value.size;
}

void Encoder::message(uint32_t field, const Encoder &inner) {
    header(field, inner.size_);
    for (const auto &[before, value] : inner.earlier_) {
        earlier_.emplace_back(tail_ + before, value);
        tail_.clear();
    }
    tail_ += inner.tail_;
    size_ += inner.size_;
}

std::vector<std::string_view> Encoder::pieces() const {
    std::vector<std::string_view> all;
    for (const auto &[before, value] : earlier_) all.insert(all.end(), {before, value.view()});
    all.emplace_back(tail_);
    return all;
}

Buffer Encoder::flatten() const {
    Buffer whole = Buffer::allocate(size_);
    uint8_t *next = whole.data.get();
    for (const std::string_view piece : pieces()) {
        if (!piece.empty()) std::memcpy(next, piece.data(), piece.size());
        next += piece.size();
    }
    return whole;
}

int64_t Field::integer() const {
    if (wire_type != kVarint) throw Damaged();
    return static_cast<int64_t>(varint);
}

std::string_view Field::bytes() const {
    if (wire_type != kDelimited) throw Damaged();
    return content;
}

std::vector<int64_t> Field::integers() const {
    if (wire_type == kVarint) return {integer()};
    std::vector<int64_t> items;
    for (std::string_view rest = bytes(); !rest.empty();) items.push_back(static_cast<int64_t>(take_varint(rest)));
    return items;
}

std::vector<std::string> Field::floats() const {
    std::vector<std::string> items;
    for (std::string_view rest = wire_type == kFixed32 ? content : bytes(); !rest.empty();)
        items.emplace_back(take_bytes(rest, sizeof(float)));
    return items;
}

std::vector<Field> fields_of(std::string_view message) {
    std::vector<Field> fields;
    while (!message.empty()) {
        const std::string_view start = message;
        const uint64_t tag = take_varint(message);
        if (tag >> 3 == 0 || tag >> 32) throw Damaged();
        Field field = {static_cast<uint32_t>(tag >> 3), static_cast<uint32_t>(tag & 7), 0, {}, {}};
        switch (field.wire_type) {
        case kVarint: field.varint = take_varint(message); break;
        case kFixed64: field.content = take_bytes(message, 8); break;
        case kFixed32: field.content = take_bytes(message, 4); break;
        case kDelimited: {
            const uint64_t length = take_varint(message);
            field.content = take_bytes(message, length);
            break;
        }
        default: throw Damaged();
        }
        field.encoded = start.substr(0, start.size() - message.size());
        fields.push_back(field);
    }
    return fields;
}
} // namespace ge::core
