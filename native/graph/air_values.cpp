// Attributes, descriptors and tensors, into their messages and from them.
#include <algorithm>
#include <cstring>

#include "air.h"

namespace ge::core {
namespace {
namespace tensor_descriptor {
enum : uint32_t { kName = 1, kDataType = 2, kShape = 3, kLayout = 4, kAttr = 5, kAttrGroups = 6, kSize = 10 };
}
enum : uint32_t { kListField = 1, kListListIntField = 14, kListTypeField = 20 };
constexpr int kDeepestDescriptor = 16; // a descriptor has attributes, which may be tensors

// Where each kind stands in an AttrDef and in a ListValue, and its ListValueType.
struct KindFields {
    GeAttrKind kind;
    uint32_t single, listed, list_type;
};
constexpr KindFields kKinds[] = {{GE_STRING, 2, 2, 1}, {GE_INT, 3, 3, 2},     {GE_FLOAT, 4, 4, 3},  {GE_BOOL, 5, 5, 4},
                                 {GE_BYTES, 7, 7, 5},  {GE_TENSOR, 12, 9, 7}, {GE_TYPE, 15, 12, 10}};

template <class Key>
const KindFields *kind_by(Key KindFields::*column, int64_t key) {
    const auto *found =
        std::find_if(std::begin(kKinds), std::end(kKinds), [&](auto &row) { return row.*column == key; });
    return found == std::end(kKinds) ? nullptr : found;
}

// A descriptor numbers the types in an order of its own. Attributes use DataType's numbers.
constexpr DataType kFirstTypes[] = {DT_UNDEFINED, DT_FLOAT, DT_FLOAT16, DT_INT8,   DT_UINT8, DT_INT16, DT_UINT16,
                                    DT_INT32,     DT_INT64, DT_UINT32,  DT_UINT64, DT_BOOL,  DT_DOUBLE};

int32_t type_in_file(int32_t type) {
    if (type > DT_UNDEFINED) return type < DT_MAX ? type - 1 : 0;
    if (type >= DT_STRING && type != DT_UNDEFINED) return type;
    const auto *found = std::find(std::begin(kFirstTypes), std::end(kFirstTypes), type);
    return found == std::end(kFirstTypes) ? 0 : static_cast<int32_t>(found - kFirstTypes);
}

int32_t type_from_file(int64_t number) {
    if (number < 0 || number + 1 >= DT_MAX) return DT_UNDEFINED;
    if (number < DT_STRING) return kFirstTypes[number];
    return static_cast<int32_t>(number < DT_UNDEFINED ? number : number + 1);
}

constexpr const char *kFormatNames[] = {
#include "format_names.inc"
};
constexpr int32_t kPrimaryFormat = 0xFF; // higher bits of a format's number hold a sub-format

const char *format_name(int32_t format) {
    const auto primary = static_cast<size_t>(format & kPrimaryFormat);
    return kFormatNames[primary < std::size(kFormatNames) ? primary : size_t{FORMAT_RESERVED}];
}

// The attribute `key` overrides the name.
int32_t take_format(std::string_view name, Attributes &attrs, const char *key) {
    if (const auto number = find_int(attrs, key); number && *number == static_cast<int32_t>(*number)) {
        attrs.erase(key);
        return static_cast<int32_t>(*number);
    }
    const auto *found = std::find(std::begin(kFormatNames), std::end(kFormatNames), name.empty() ? "ND" : name);
    return found == std::end(kFormatNames) ? FORMAT_RESERVED : static_cast<int32_t>(found - kFormatNames);
}

// A message whose field 1 holds integers.
Encoder encode_integers(const Dims &values) {
    Encoder packed, message;
    for (const int64_t value : values) packed.varint(static_cast<uint64_t>(value));
    if (!values.empty()) message.message(1, packed);
    return message;
}

Dims decode_integers(std::string_view message) {
    Dims values;
    for (const Field &field : fields_of(message))
        if (field.number == 1)
            for (const int64_t value : field.integers()) values.push_back(value);
    return values;
}

std::string row_of(const int64_t *values, size_t count) {
    return std::string(std::string_view(reinterpret_cast<const char *>(values), count * sizeof *values));
}

Dims values_in(const std::string &row) {
    Dims values(row.size() / sizeof(int64_t));
    if (!row.empty()) std::memcpy(values.data(), row.data(), row.size());
    return values;
}

void encode_item(Encoder &message, uint32_t field, const Attribute &value, size_t i) {
    if (value.kind == GE_TENSOR) {
        Encoder tensor;
        tensor.message(1, encode_descriptor(value.tensors[i].descriptor));
        if (value.tensors[i].data.size) tensor.payload(2, value.tensors[i].data);
        message.message(field, tensor);
    } else if (value.kind == GE_INT || value.kind == GE_TYPE) {
        message.number(field, static_cast<uint64_t>(value.integer(i)));
    } else if (value.kind == GE_BOOL) {
        message.number(field, value.items[i][0] != 0);
    } else if (value.kind == GE_FLOAT) {
        message.float32(field, value.items[i]);
    } else {
        message.bytes(field, value.items[i]);
    }
}

Encoder encode_attribute(const Attribute &value) {
    Encoder message, list;
    const KindFields *fields = kind_by(&KindFields::kind, value.kind);
    if (value.kind == GE_INTS) {
        for (const std::string &row : value.items) list.message(1, encode_integers(values_in(row)));
        message.message(kListListIntField, list);
    } else if (!fields) {
        message.raw(value.items[0]);
    } else if (!value.is_list) {
        encode_item(message, fields->single, value, 0);
    } else {
        for (size_t i = 0; i < value.count(); i++) encode_item(list, fields->listed, value, i);
        list.number(kListTypeField, fields->list_type);
        message.message(kListField, list);
    }
    return message;
}

void decode_items(const Field &field, const Buffer &whole, Attribute &value, int depth) {
    if (value.kind == GE_TENSOR) {
        TensorData &tensor = value.tensors.emplace_back();
        for (const Field &part : fields_of(field.bytes())) {
            if (part.number == 1) tensor.descriptor = decode_descriptor(part.bytes(), whole, depth + 1);
            if (part.number == 2 && !part.bytes().empty())
                tensor.data = {{whole.data, whole.data.get() + (part.content.data() - whole.view().data())},
                               part.content.size()};
        }
    } else if (value.kind == GE_INT || value.kind == GE_TYPE) {
        for (const int64_t item : field.integers()) value.add(item);
    } else if (value.kind == GE_BOOL) {
        for (const int64_t item : field.integers()) value.items.emplace_back(1, item ? '\1' : '\0');
    } else if (value.kind == GE_FLOAT) {
        for (std::string &item : field.floats()) value.items.push_back(std::move(item));
    } else {
        value.items.emplace_back(field.bytes());
    }
}

// Leaves the value opaque unless the list has items of one kind that is known, or names one.
void decode_list(std::string_view message, const Buffer &whole, Attribute &value, int depth) {
    const KindFields *kind = nullptr, *named = nullptr;
    const std::vector<Field> fields = fields_of(message);
    for (const Field &field : fields) {
        if (field.number == kListTypeField) {
            named = kind_by(&KindFields::list_type, field.integer());
            continue;
        }
        const KindFields *own = kind_by(&KindFields::listed, field.number);
        if (!own || (kind && own != kind)) return;
        kind = own;
    }
    if (!kind) kind = named;
    if (!kind) return;
    value = Attribute(kind->kind, true);
    for (const Field &field : fields)
        if (field.number == kind->listed) decode_items(field, whole, value, depth);
}

AttributePtr decode_attribute(std::string_view message, const Buffer &whole, int depth) {
    Attribute value;
    if (const std::vector<Field> fields = fields_of(message); fields.size() == 1) {
        const Field &field = fields[0];
        if (field.number == kListField) {
            decode_list(field.bytes(), whole, value, depth);
        } else if (field.number == kListListIntField) {
            value = Attribute(GE_INTS, true);
            for (const Field &row : fields_of(field.bytes())) {
                const Dims values = decode_integers(row.bytes());
                value.items.push_back(row_of(values.data(), values.size()));
            }
        } else if (const KindFields *kind = kind_by(&KindFields::single, field.number)) {
            value = Attribute(kind->kind);
            decode_items(field, whole, value, depth);
            if (value.count() != 1) throw Damaged();
        }
    }
    if (value.kind == GE_OPAQUE) value.items = {std::string(message)};
    return std::make_shared<Attribute>(std::move(value));
}

void take_range(Descriptor &descriptor) {
    const Attribute *range = find(descriptor.attrs, "shape_range", GE_INTS, true);
    if (!range || range->items.empty()) return;
    Dims ends;
    for (const std::string &row : range->items) {
        const Dims pair = values_in(row);
        if (pair.size() != 2) return;
        ends.insert(ends.end(), pair.begin(), pair.end());
    }
    descriptor.range = std::move(ends);
    descriptor.attrs.erase("shape_range");
}

// The groups stay encoded, but for the one with the symbolic shape.
void decode_attribute_groups(std::string_view message, Descriptor &descriptor) {
    Encoder others, field;
    for (const Field &group : fields_of(message)) {
        const std::vector<Field> parts = group.number == 2 ? fields_of(group.bytes()) : std::vector<Field>();
        if (descriptor.symbols || parts.size() != 1 || parts[0].number != 3) {
            others.raw(group.encoded);
            continue;
        }
        std::vector<std::string> &symbols = descriptor.symbols.emplace();
        for (const Field &size : fields_of(parts[0].bytes())) symbols.emplace_back(size.bytes());
    }
    if (others.size()) field.message(tensor_descriptor::kAttrGroups, others);
    descriptor.undecoded += field.flatten().view();
}
} // namespace

void encode_attributes(Encoder &message, uint32_t field, const Attributes &attrs) {
    for (const auto &[name, value] : attrs) {
        Encoder entry;
        entry.bytes(1, name);
        entry.message(2, encode_attribute(*value));
        message.message(field, entry);
    }
}

void decode_attribute_entry(std::string_view entry, const Buffer &whole, Attributes &attrs, int depth) {
    std::string_view name, value;
    for (const Field &field : fields_of(entry)) {
        if (field.number == 1) name = field.bytes();
        if (field.number == 2) value = field.bytes();
    }
    attrs[std::string(name)] = decode_attribute(value, whole, depth);
}

Encoder encode_descriptor(const Descriptor &descriptor) {
    using namespace tensor_descriptor;
    Encoder message;
    message.raw(descriptor.undecoded);
    if (!descriptor.name.empty()) message.bytes(kName, descriptor.name);
    if (const int32_t type = type_in_file(descriptor.data_type)) message.number(kDataType, static_cast<uint64_t>(type));
    message.message(kShape, encode_integers(descriptor.shape));
    if (descriptor.size) message.number(kSize, static_cast<uint64_t>(descriptor.size));

    Attributes attrs = descriptor.attrs;
    attrs.emplace("origin_shape_initialized", bool_attribute(!descriptor.origin_shape.empty()));
    attrs["origin_shape"] = ints_attribute(descriptor.origin_shape);
    // The name of a format that was not understood is still among what was read.
    if (descriptor.format != FORMAT_RESERVED || descriptor.undecoded.empty())
        message.bytes(kLayout, format_name(descriptor.format));
    if (descriptor.format != FORMAT_RESERVED) attrs["format_for_int"] = int_attribute(descriptor.format);
    if (descriptor.origin_format != FORMAT_RESERVED) {
        attrs.erase("origin_format");
        attrs["origin_format_for_int"] = int_attribute(descriptor.origin_format);
    }
    attrs.emplace("origin_format", string_attribute(format_name(descriptor.origin_format)));
    if (!descriptor.range.empty()) {
        auto range = std::make_shared<Attribute>(GE_INTS, true);
        for (size_t i = 0; i < descriptor.range.size(); i += 2) range->items.push_back(row_of(&descriptor.range[i], 2));
        attrs["shape_range"] = range;
    }
    encode_attributes(message, kAttr, attrs);

    if (descriptor.symbols) {
        Encoder shape, group, groups;
        for (const std::string &size : *descriptor.symbols) shape.bytes(1, size);
        group.message(3, shape);
        groups.message(2, group);
        message.message(kAttrGroups, groups);
    }
    return message;
}

Descriptor decode_descriptor(std::string_view message, const Buffer &whole, int depth) {
    using namespace tensor_descriptor;
    if (depth > kDeepestDescriptor) throw Damaged();
    Descriptor descriptor;
    Attributes &attrs = descriptor.attrs;
    descriptor.data_type = DT_UNDEFINED;
    Field layout = {};
    for (const Field &field : fields_of(message)) {
        switch (field.number) {
        case kName: descriptor.name = field.bytes(); break;
        case kShape: descriptor.shape = decode_integers(field.bytes()); break;
        case kLayout: layout = field; break;
        case kAttr: decode_attribute_entry(field.bytes(), whole, attrs, depth); break;
        case kAttrGroups: decode_attribute_groups(field.bytes(), descriptor); break;
        case kSize: descriptor.size = field.integer(); break;
        case kDataType:
            descriptor.data_type = type_from_file(field.integer());
            if (descriptor.data_type != DT_UNDEFINED) break;
            [[fallthrough]];
        default: descriptor.undecoded += field.encoded;
        }
    }
    descriptor.format = take_format(layout.content, attrs, "format_for_int");
    if (descriptor.format == FORMAT_RESERVED) descriptor.undecoded += layout.encoded;
    const Attribute *origin = find(attrs, "origin_format", GE_STRING);
    descriptor.origin_format = take_format(origin ? origin->items[0] : "", attrs, "origin_format_for_int");
    if (descriptor.origin_format != FORMAT_RESERVED) attrs.erase("origin_format");
    descriptor.origin_shape = find_ints(attrs, "origin_shape");
    attrs.erase("origin_shape");
    const Attribute *initialized = find(attrs, "origin_shape_initialized", GE_BOOL);
    if (initialized && (initialized->items[0][0] != 0) != descriptor.origin_shape.empty())
        attrs.erase("origin_shape_initialized");
    take_range(descriptor);
    return descriptor;
}
} // namespace ge::core
