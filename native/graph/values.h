// Descriptions, tensors and attributes. Each `undecoded` field holds the part of an .air message that means nothing
// here, so that saving loses none of it.
#pragma once

#include <map>
#include <optional>

#include "graph/types.h"
#include "objects.h"

namespace ge::core {
struct Attribute;
// An attribute never changes, so copies of a graph share them all, weights included.
using AttributePtr = std::shared_ptr<const Attribute>;
using Attributes = std::map<std::string, AttributePtr, std::less<>>;
using Dims = std::vector<int64_t>;

struct Descriptor {
    // False for the default, which says nothing although it reads as a float scalar.
    bool is_set() const { return !shape.empty() || data_type != DT_FLOAT || format != FORMAT_ND || symbols; }
    // The bytes of a dense tensor. Fails unless its shape and type decide them.
    size_t bytes() const;

    std::string name;
    Dims shape, origin_shape, range;
    int32_t data_type = DT_FLOAT, format = FORMAT_ND, origin_format = FORMAT_ND, placement = kPlacementHost;
    int64_t size = 0, real_dim_count = 0;
    std::optional<std::vector<std::string>> symbols;
    Attributes attrs;
    std::string undecoded;
};

Descriptor describe(Dims shape, int32_t data_type, int32_t format);

struct TensorData {
    TensorData clone() const { return {descriptor, Buffer::copy_of(data.data.get(), data.size)}; }
    // Fails unless it has as many bytes as its description asks for.
    void check() const;

    Descriptor descriptor;
    Buffer data;
};

struct Attribute {
    explicit Attribute(GeAttrKind held = GE_OPAQUE, bool list = false) : kind(held), is_list(list) {}

    size_t count() const { return kind == GE_TENSOR ? tensors.size() : items.size(); }
    bool holds(GeAttrKind wanted, bool list) const {
        return kind == wanted && is_list == list && (list || count() == 1);
    }
    void add(int64_t number) { items.emplace_back(reinterpret_cast<const char *>(&number), sizeof number); }
    int64_t integer(size_t index) const;

    GeAttrKind kind;
    bool is_list;
    std::vector<std::string> items; // the bytes of each; for GE_OPAQUE, those of the encoded AttrDef
    std::vector<TensorData> tensors;
};

AttributePtr int_attribute(int64_t value);
AttributePtr ints_attribute(const Dims &values);
AttributePtr bool_attribute(bool value);
AttributePtr string_attribute(std::string value);
AttributePtr strings_attribute(std::vector<std::string> values);
AttributePtr tensor_attribute(TensorData value);

// Null unless there is an attribute of this name that holds this.
const Attribute *find(const Attributes &attrs, std::string_view name, GeAttrKind kind, bool is_list = false);
std::optional<int64_t> find_int(const Attributes &attrs, std::string_view name);
// Empty where there is no such list.
Dims find_ints(const Attributes &attrs, std::string_view name);
std::vector<std::string> find_strings(const Attributes &attrs, std::string_view name);

// For the C functions. `owner` is for the message.
GeAttr *get_attribute(const Attributes &attrs, const char *name, const std::string &owner);
void set_attribute(Attributes &attrs, const char *name, AttributePtr value);
AttributePtr attribute_in(const GeAttr *handle);
} // namespace ge::core

struct GeDesc : ge::core::Holding<ge::core::Descriptor> {
    using Holding::Holding;
};

struct GeTensor : ge::core::Holding<ge::core::TensorData> {
    using Holding::Holding;
};

struct GeAttr : ge::core::Holding<ge::core::AttributePtr> {
    using Holding::Holding;
};
