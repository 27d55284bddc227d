#include "values.h"

#include <cstring>

namespace ge::core {
namespace {
std::string shown(const Dims &shape) {
    std::string text;
    for (const int64_t size : shape) text += join(text.empty() ? "" : ", ", size);
    return join("[", text, "]");
}

std::string kind_name(GeAttrKind kind, bool is_list) {
    static const char *const names[] = {"Int", "Float", "Bool", "String", "Bytes", "Type", "Tensor", "ListInt"};
    return kind >= GE_INT && kind < GE_OPAQUE ? join(is_list ? "List" : "", names[kind])
                                              : "of a kind that only GE reads";
}

AttributePtr made_of(GeAttrKind kind, bool is_list, std::vector<std::string> items) {
    auto attribute = std::make_shared<Attribute>(kind, is_list);
    attribute->items = std::move(items);
    return attribute;
}

bool fits_kind(GeAttrKind kind, size_t bytes) {
    switch (kind) {
    case GE_INT:
    case GE_TYPE: return bytes == sizeof(int64_t);
    case GE_FLOAT: return bytes == sizeof(float);
    case GE_BOOL: return bytes == sizeof(bool);
    case GE_INTS: return bytes % sizeof(int64_t) == 0;
    default: return true;
    }
}
} // namespace

size_t Descriptor::bytes() const {
    int64_t count = 1;
    for (const int64_t extent : shape)
        if (extent < 0 || __builtin_mul_overflow(count, extent, &count))
            fail("a tensor with data cannot have the shape ", shown(shape));
    const int64_t total = GetSizeInBytes(count, static_cast<DataType>(data_type));
    if (total < 0) fail("a tensor of data type ", data_type, " and shape ", shown(shape), " has no size in bytes");
    return static_cast<size_t>(total);
}

Descriptor describe(Dims shape, int32_t data_type, int32_t format) {
    Descriptor descriptor;
    descriptor.origin_shape = shape;
    descriptor.shape = std::move(shape);
    descriptor.data_type = data_type;
    descriptor.format = descriptor.origin_format = format;
    return descriptor;
}

void TensorData::check() const {
    if (descriptor.data_type != DT_STRING && data.size != descriptor.bytes())
        fail("the tensor has ", data.size, " bytes, but its type and its shape ", shown(descriptor.shape), " take ",
             descriptor.bytes());
}

int64_t Attribute::integer(size_t index) const {
    int64_t number = 0;
    std::memcpy(&number, items.at(index).data(), sizeof number);
    return number;
}

AttributePtr int_attribute(int64_t value) {
    auto attribute = std::make_shared<Attribute>(GE_INT);
    attribute->add(value);
    return attribute;
}

AttributePtr ints_attribute(const Dims &values) {
    auto attribute = std::make_shared<Attribute>(GE_INT, true);
    for (const int64_t value : values) attribute->add(value);
    return attribute;
}

AttributePtr bool_attribute(bool value) { return made_of(GE_BOOL, false, {std::string(1, value ? '\1' : '\0')}); }

AttributePtr string_attribute(std::string value) { return made_of(GE_STRING, false, {std::move(value)}); }

AttributePtr strings_attribute(std::vector<std::string> values) { return made_of(GE_STRING, true, std::move(values)); }

AttributePtr tensor_attribute(TensorData value) {
    auto attribute = std::make_shared<Attribute>(GE_TENSOR);
    attribute->tensors.push_back(std::move(value));
    return attribute;
}

const Attribute *find(const Attributes &attrs, std::string_view name, GeAttrKind kind, bool is_list) {
    const auto found = attrs.find(name);
    return found != attrs.end() && found->second->holds(kind, is_list) ? found->second.get() : nullptr;
}

std::optional<int64_t> find_int(const Attributes &attrs, std::string_view name) {
    const Attribute *found = find(attrs, name, GE_INT);
    return found ? std::optional(found->integer(0)) : std::nullopt;
}

Dims find_ints(const Attributes &attrs, std::string_view name) {
    Dims values;
    if (const Attribute *found = find(attrs, name, GE_INT, true))
        for (size_t i = 0; i < found->count(); i++) values.push_back(found->integer(i));
    return values;
}

std::vector<std::string> find_strings(const Attributes &attrs, std::string_view name) {
    const Attribute *found = find(attrs, name, GE_STRING, true);
    return found ? found->items : std::vector<std::string>();
}

GeAttr *get_attribute(const Attributes &attrs, const char *name, const std::string &owner) {
    const auto found = attrs.find(text_of(name, "the attribute's name"));
    if (found == attrs.end()) fail(owner, " has no attribute '", name, "'");
    return new GeAttr(found->second);
}

void set_attribute(Attributes &attrs, const char *name, AttributePtr value) {
    if (text_of(name, "the attribute's name").empty()) fail("an attribute needs a name");
    attrs[name] = std::move(value);
}

AttributePtr attribute_in(const GeAttr *handle) {
    const AttributePtr &value = given(handle, "the attribute's value").value;
    if (!value->is_list && value->count() != 1) fail("the attribute has no value");
    return value;
}
} // namespace ge::core

using namespace ge::core;

GeDesc *GeDescCreate(const GeDescFields *fields, const GeDesc *rest) {
    return value_of([&] {
        const GeDescFields &from = given(fields, "the fields");
        Descriptor made = rest ? rest->value : Descriptor();
        made.name = from.name ? from.name : "";
        made.shape = array_of(from.shape, static_cast<int64_t>(from.rank), "the shape");
        made.origin_shape = array_of(from.origin_shape, static_cast<int64_t>(from.origin_rank), "the origin shape");
        made.range = array_of(from.range, static_cast<int64_t>(2 * from.range_rank), "the range");
        made.data_type = from.data_type;
        made.format = from.format;
        made.origin_format = from.origin_format;
        made.placement = from.placement;
        made.size = from.size;
        made.real_dim_count = from.real_dim_count;
        return new GeDesc(std::move(made));
    });
}

GeStatus GeDescRead(const GeDesc *desc, GeDescFields *fields) {
    return status_of([&] {
        const Descriptor &d = given(desc, "the description").value;
        given(fields, "the fields") = {d.name.c_str(),  d.shape.data(),        d.origin_shape.data(), d.range.data(),
                                       d.shape.size(),  d.origin_shape.size(), d.range.size() / 2,    d.data_type,
                                       d.format,        d.origin_format,       d.placement,           d.size,
                                       d.real_dim_count};
    });
}

GeTensor *GeTensorCreate() {
    return value_of([] { return new GeTensor(); });
}

GeTensor *GeTensorClone(const GeTensor *tensor) {
    return value_of([&] { return new GeTensor(given(tensor, "the tensor").value.clone()); });
}

GeDesc *GeTensorGetDesc(const GeTensor *tensor) {
    return value_of([&] { return new GeDesc(given(tensor, "the tensor").value.descriptor); });
}

GeStatus GeTensorSetDesc(GeTensor *tensor, const GeDesc *desc) {
    return status_of([&] { given(tensor, "the tensor").value.descriptor = given(desc, "the description").value; });
}

uint8_t *GeTensorData(const GeTensor *tensor) { return tensor ? tensor->value.data.data.get() : nullptr; }

size_t GeTensorSize(const GeTensor *tensor) { return tensor ? tensor->value.data.size : 0; }

GeStatus GeTensorCopyData(GeTensor *tensor, const void *data, size_t size) {
    return status_of([&] { given(tensor, "the tensor").value.data = Buffer::copy_of(data, size); });
}

GeStatus GeTensorAdoptData(GeTensor *tensor, uint8_t *data, size_t size, void (*release)(uint8_t *, void *),
                           void *user) {
    struct Adopted {
        ~Adopted() { release(data, user); }

        uint8_t *data;
        void (*release)(uint8_t *, void *);
        void *user;
    };
    return status_of([&] {
        Buffer &buffer = given(tensor, "the tensor").value.data;
        checked_count(&given(data, "the data"), static_cast<int64_t>(size), "the data");
        if (!release) fail_null("the deleter");
        const auto owner = std::make_shared<Adopted>(); // allocated first: after a failure the data is the caller's
        owner->data = data;
        owner->release = release;
        owner->user = user;
        buffer = {std::shared_ptr<uint8_t>(owner, data), size};
    });
}

GeBytes *GeTensorTakeData(GeTensor *tensor) {
    return value_of([&] {
        auto *bytes = new GeBytes(given(tensor, "the tensor").value.data);
        tensor->value.data = {};
        return bytes;
    });
}

GeStatus GeTensorCheck(const GeTensor *tensor) {
    return status_of([&] { given(tensor, "the tensor").value.check(); });
}

GeAttr *GeAttrCreate(GeAttrKind kind, bool is_list) {
    return value_of([&] {
        if (kind < GE_INT || kind >= GE_OPAQUE || (kind == GE_INTS && !is_list)) fail("no attribute is of this kind");
        return new GeAttr(std::make_shared<Attribute>(kind, is_list));
    });
}

GeStatus GeAttrAppend(GeAttr *attr, const void *item, size_t bytes) {
    return status_of([&] {
        AttributePtr &shared = given(attr, "the attribute").value;
        if (shared.use_count() > 1) shared = std::make_shared<Attribute>(*shared);
        auto &value = const_cast<Attribute &>(*shared); // nobody else sees it
        if (!value.is_list && value.count()) fail("the attribute is no list, and has its value");
        if (value.kind == GE_TENSOR) {
            value.tensors.push_back(given(static_cast<const GeTensor *>(item), "the tensor").value.clone());
            return;
        }
        checked_count(item, static_cast<int64_t>(bytes), "the item");
        if (!fits_kind(value.kind, bytes))
            fail("an item of ", kind_name(value.kind, false), " has no ", bytes, " bytes");
        value.items.emplace_back(std::string_view(static_cast<const char *>(item), bytes));
    });
}

GeStatus GeAttrCount(const GeAttr *attr, GeAttrKind kind, bool is_list, size_t *count) {
    return status_of([&] {
        const AttributePtr value = attribute_in(attr);
        if (!value->holds(kind, is_list))
            fail("the attribute is ", kind_name(value->kind, value->is_list), ", not ", kind_name(kind, is_list));
        given(count, "the place for the count") = value->count();
    });
}

const void *GeAttrItem(const GeAttr *attr, size_t index, size_t *bytes) {
    return value_of([&]() -> const void * {
        const auto &items = given(attr, "the attribute").value->items;
        if (index >= items.size()) fail("the attribute has no item ", index);
        given(bytes, "the place for the size") = items[index].size();
        return items[index].data();
    });
}

GeTensor *GeAttrTensor(const GeAttr *attr, size_t index) {
    return value_of([&] {
        const auto &tensors = given(attr, "the attribute").value->tensors;
        if (index >= tensors.size()) fail("the attribute has no tensor ", index);
        return new GeTensor(tensors[index].clone());
    });
}
