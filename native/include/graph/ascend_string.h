// A string that is the same under both ABIs of the C++ library.
#ifndef GE_GRAPH_ASCEND_STRING_H
#define GE_GRAPH_ASCEND_STRING_H

#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "types.h"

namespace ge {
class AscendString {
public:
    AscendString() = default;
    AscendString(const char *text) : AscendString(text, text ? std::strlen(text) : 0) {}
    AscendString(const char *text, size_t length) {
        if (!text || !length) return;
        letters_.resize(length + 1);
        std::memcpy(letters_.data(), text, length);
    }

    const char *GetString() const { return letters_.empty() ? "" : letters_.data(); }
    size_t GetLength() const { return letters_.empty() ? 0 : letters_.size() - 1; }
    // std::string::npos if it does not occur.
    size_t Find(const AscendString &part) const { return Copy().find(part.Copy()); }
    size_t Hash() const { return std::hash<std::string>()(Copy()); }

    friend bool operator==(const AscendString &a, const AscendString &b) { return a.letters_ == b.letters_; }
    friend bool operator!=(const AscendString &a, const AscendString &b) { return !(a == b); }
    friend bool operator<(const AscendString &a, const AscendString &b) { return a.Copy() < b.Copy(); }
    friend bool operator>(const AscendString &a, const AscendString &b) { return b < a; }
    friend bool operator<=(const AscendString &a, const AscendString &b) { return !(b < a); }
    friend bool operator>=(const AscendString &a, const AscendString &b) { return !(a < b); }

private:
    std::string Copy() const { return std::string(GetString(), GetLength()); }

    std::vector<char> letters_; // with a null character at the end, unless there are none
};
} // namespace ge

namespace std {
template <>
struct hash<ge::AscendString> {
    size_t operator()(const ge::AscendString &text) const { return text.Hash(); }
};
} // namespace std

#endif
