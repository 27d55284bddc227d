// Shapes, descriptions of tensors, and tensors.
#ifndef GE_GRAPH_TENSOR_H
#define GE_GRAPH_TENSOR_H

#include <algorithm>
#include <functional>

#include "handles.h"

namespace ge {
class Shape {
public:
    Shape() = default;
    explicit Shape(const std::vector<int64_t> &dims) : dims_(dims) {}
    // Or else Shape({2}) could mean a copy, or a vector of two zeros.
    explicit Shape(std::initializer_list<int64_t> dims) : dims_(dims) {}

    size_t GetDimNum() const { return Has(UNKNOWN_DIM_NUM) ? 0 : dims_.size(); }
    int64_t GetDim(size_t axis) const { return axis < dims_.size() ? dims_[axis] : 0; }
    std::vector<int64_t> GetDims() const { return dims_; }

    graphStatus SetDim(size_t axis, int64_t size) {
        if (axis >= dims_.size()) return GeFail("the shape has no such axis");
        dims_[axis] = size;
        return GRAPH_SUCCESS;
    }

    // The number of elements: -1 if that is unknown, and 0 for a scalar or if it overflows.
    int64_t GetShapeSize() const {
        if (Has(UNKNOWN_DIM) || Has(UNKNOWN_DIM_NUM)) return UNKNOWN_DIM;
        int64_t size = dims_.empty() ? 0 : 1;
        for (const int64_t dim : dims_)
            if (__builtin_mul_overflow(size, dim, &size)) return 0;
        return size;
    }

private:
    bool Has(int64_t size) const { return std::find(dims_.begin(), dims_.end(), size) != dims_.end(); }

    std::vector<int64_t> dims_;
};

// Copies are independent.
class TensorDesc {
public:
    TensorDesc() = default;
    explicit TensorDesc(Shape shape, Format format = FORMAT_ND, DataType type = DT_FLOAT)
        : shape_(std::move(shape)), format_(format), type_(type) {}

    void Update(const Shape &shape, Format format = FORMAT_ND, DataType type = DT_FLOAT) {
        shape_ = shape;
        format_ = format;
        type_ = type;
    }

    Shape GetShape() const { return shape_; }
    Shape &MutableShape() { return shape_; }
    void SetShape(const Shape &shape) { shape_ = shape; }
    Shape GetOriginShape() const { return origin_shape_; }
    void SetOriginShape(const Shape &shape) { origin_shape_ = shape; }
    Format GetFormat() const { return format_; }
    void SetFormat(Format format) { format_ = format; }
    Format GetOriginFormat() const { return origin_format_; }
    void SetOriginFormat(Format format) { origin_format_ = format; }
    DataType GetDataType() const { return type_; }
    void SetDataType(DataType type) { type_ = type; }
    Placement GetPlacement() const { return placement_; }
    void SetPlacement(Placement placement) { placement_ = placement; }
    int64_t GetSize() const { return size_; }
    void SetSize(int64_t size) { size_ = size; }
    int64_t GetRealDimCnt() const { return real_dim_count_; }
    void SetRealDimCnt(int64_t count) { real_dim_count_ = count; }
    std::string GetName() const { return name_.GetString(); }
    graphStatus GetName(AscendString &name) const { return detail::StoreText(name_.GetString(), name); }
    void SetName(detail::Text name) { name_ = AscendString(name.data, name.size); }
    TensorDesc Clone() const { return *this; }

    graphStatus SetUnknownDimNumShape() {
        shape_ = Shape({UNKNOWN_DIM_NUM});
        return GRAPH_SUCCESS;
    }

    graphStatus SetShapeRange(const std::vector<std::pair<int64_t, int64_t>> &range) {
        range_.clear();
        for (const auto &ends : range) range_.insert(range_.end(), {ends.first, ends.second});
        return GRAPH_SUCCESS;
    }

    graphStatus GetShapeRange(std::vector<std::pair<int64_t, int64_t>> &range) const {
        range.clear();
        for (size_t i = 0; i < range_.size(); i += 2) range.emplace_back(range_[i], range_[i + 1]);
        return GRAPH_SUCCESS;
    }

    // Success if the element type exists, and each size is a number, unknown, or stands for an unknown rank.
    graphStatus IsValid() const {
        if (type_ != DT_STRING && GetSizeByDataType(type_) < 0) return GeFail("the description has no element type");
        for (const int64_t size : shape_.GetDims())
            if (size < UNKNOWN_DIM_NUM) return GeFail("the description has a negative size");
        return GRAPH_SUCCESS;
    }

    TensorDesc(detail::Adopt, GeDesc *handle) : rest_(detail::Own(handle)) {
        GeDescFields fields;
        if (!handle || GeDescRead(handle, &fields) != GRAPH_SUCCESS) return;
        name_ = fields.name;
        shape_ = Shape(std::vector<int64_t>(fields.shape, fields.shape + fields.rank));
        origin_shape_ = Shape(std::vector<int64_t>(fields.origin_shape, fields.origin_shape + fields.origin_rank));
        range_.assign(fields.range, fields.range + 2 * fields.range_rank);
        type_ = static_cast<DataType>(fields.data_type);
        format_ = static_cast<Format>(fields.format);
        origin_format_ = static_cast<Format>(fields.origin_format);
        placement_ = static_cast<Placement>(fields.placement);
        size_ = fields.size;
        real_dim_count_ = fields.real_dim_count;
    }

    std::shared_ptr<GeDesc> ToHandle() const {
        const std::vector<int64_t> dims = shape_.GetDims(), origin = origin_shape_.GetDims();
        const GeDescFields fields = {name_.GetString(), dims.data(),    origin.data(),     range_.data(),
                                     dims.size(),       origin.size(),  range_.size() / 2, type_,
                                     format_,           origin_format_, placement_,        size_,
                                     real_dim_count_};
        return detail::Own(GeDescCreate(&fields, rest_.get()));
    }

private:
    AscendString name_;
    Shape shape_, origin_shape_;
    std::vector<int64_t> range_;
    Format format_ = FORMAT_ND, origin_format_ = FORMAT_ND;
    DataType type_ = DT_FLOAT;
    Placement placement_ = kPlacementHost;
    int64_t size_ = 0, real_dim_count_ = 0;
    std::shared_ptr<GeDesc> rest_; // its attributes and symbolic shape
};

// The data of a tensor of strings starts with one of these for each. `addr` counts from the start of the data.
struct StringHead {
    int64_t addr, len;
};

// Copies share one tensor.
class Tensor {
public:
    using Handle = GeTensor;
    using DeleteFunc = std::function<void(uint8_t *)>;

    Tensor() : handle_(detail::Own(GeTensorCreate())) {}
    explicit Tensor(const TensorDesc &desc) : Tensor() { SetTensorDesc(desc); }
    Tensor(const TensorDesc &desc, const std::vector<uint8_t> &data) : Tensor(desc) { SetData(data); }
    Tensor(const TensorDesc &desc, const uint8_t *data, size_t size) : Tensor(desc) { SetData(data, size); }

    TensorDesc GetTensorDesc() const { return TensorDesc(detail::Adopt(), GeTensorGetDesc(GetHandle())); }
    graphStatus SetTensorDesc(const TensorDesc &desc) { return GeTensorSetDesc(GetHandle(), desc.ToHandle().get()); }
    const uint8_t *GetData() const { return GeTensorData(GetHandle()); }
    uint8_t *GetData() { return GeTensorData(GetHandle()); }
    size_t GetSize() const { return GeTensorSize(GetHandle()); }
    // Success if it has as many bytes as its description asks for.
    graphStatus IsValid() const { return GeTensorCheck(GetHandle()); }
    Tensor Clone() const { return Tensor(detail::Adopt(), GeTensorClone(GetHandle())); }

    graphStatus SetData(const uint8_t *data, size_t size) { return GeTensorCopyData(GetHandle(), data, size); }
    graphStatus SetData(const std::vector<uint8_t> &data) { return SetData(data.data(), data.size()); }
    graphStatus SetData(detail::Text text) { return SetStrings(std::vector<detail::Text>(1, text)); }
    graphStatus SetData(const std::vector<AscendString> &texts) { return SetStrings({texts.begin(), texts.end()}); }
    graphStatus SetData(const std::vector<std::string> &texts) { return SetStrings({texts.begin(), texts.end()}); }

    // Takes the memory over, without a copy.
    graphStatus SetData(uint8_t *data, size_t size, const DeleteFunc &deleter) {
        if (!deleter) return GeFail("the deleter is empty");
        auto *kept = new DeleteFunc(deleter);
        const graphStatus status = GeTensorAdoptData(GetHandle(), data, size, Delete, kept);
        if (status != GRAPH_SUCCESS) delete kept;
        return status;
    }
    graphStatus ResetData(uint8_t *data, size_t size, const DeleteFunc &deleter) {
        return SetData(data, size, deleter);
    }

    // Gives the memory up.
    std::unique_ptr<uint8_t[], DeleteFunc> ResetData() {
        auto bytes = detail::Own(GeTensorTakeData(GetHandle()));
        uint8_t *data = GeBytesData(bytes.get());
        return std::unique_ptr<uint8_t[], DeleteFunc>(data, [bytes](uint8_t *) mutable { bytes.reset(); });
    }

    DataType GetDataType() const { return GetTensorDesc().GetDataType(); }
    graphStatus SetDataType(DataType type) { return Edit(&TensorDesc::SetDataType, type); }
    Format GetFormat() const { return GetTensorDesc().GetFormat(); }
    graphStatus SetFormat(Format format) { return Edit(&TensorDesc::SetFormat, format); }
    Format GetOriginFormat() const { return GetTensorDesc().GetOriginFormat(); }
    graphStatus SetOriginFormat(Format format) { return Edit(&TensorDesc::SetOriginFormat, format); }
    Placement GetPlacement() const { return GetTensorDesc().GetPlacement(); }
    graphStatus SetPlacement(Placement placement) { return Edit(&TensorDesc::SetPlacement, placement); }

    size_t GetShapeDimNum() const { return GetTensorDesc().GetShape().GetDimNum(); }
    int64_t GetShapeDim(size_t axis) const { return GetTensorDesc().GetShape().GetDim(axis); }
    size_t GetOriginShapeDimNum() const { return GetTensorDesc().GetOriginShape().GetDimNum(); }
    int64_t GetOriginShapeDim(size_t axis) const { return GetTensorDesc().GetOriginShape().GetDim(axis); }

    graphStatus SetShapeDimNum(size_t rank) { return SetRank(&TensorDesc::SetShape, GetTensorDesc().GetShape(), rank); }
    graphStatus SetOriginShapeDimNum(size_t rank) {
        return SetRank(&TensorDesc::SetOriginShape, GetTensorDesc().GetOriginShape(), rank);
    }
    graphStatus SetShapeDim(size_t axis, int64_t size) {
        Shape shape = GetTensorDesc().GetShape();
        return shape.SetDim(axis, size) == GRAPH_SUCCESS ? Edit(&TensorDesc::SetShape, shape) : GRAPH_FAILED;
    }
    graphStatus SetOriginShapeDim(size_t axis, int64_t size) {
        Shape shape = GetTensorDesc().GetOriginShape();
        return shape.SetDim(axis, size) == GRAPH_SUCCESS ? Edit(&TensorDesc::SetOriginShape, shape) : GRAPH_FAILED;
    }

    Tensor(detail::Adopt, GeTensor *handle) : handle_(detail::Own(handle)) {}
    GeTensor *GetHandle() const { return handle_.get(); }
    // There is no move, so that no object is ever left without its tensor.
    Tensor(const Tensor &) = default;
    Tensor &operator=(const Tensor &) = default;

private:
    static void Delete(uint8_t *data, void *deleter) noexcept {
        const std::unique_ptr<DeleteFunc> owned(static_cast<DeleteFunc *>(deleter));
        (*owned)(data);
    }

    template <class Setter, class T>
    graphStatus Edit(Setter set, const T &value) {
        TensorDesc desc = GetTensorDesc();
        (desc.*set)(value);
        return SetTensorDesc(desc);
    }

    graphStatus SetRank(void (TensorDesc::*set)(const Shape &), const Shape &shape, size_t rank) {
        if (rank > 128) return GeFail("a tensor cannot have more than 128 axes");
        std::vector<int64_t> dims = shape.GetDims();
        dims.resize(rank);
        return Edit(set, Shape(dims));
    }

    graphStatus SetStrings(const std::vector<detail::Text> &texts) {
        std::vector<uint8_t> data(texts.size() * sizeof(StringHead));
        for (size_t i = 0; i < texts.size(); i++) {
            if (!texts[i].data) return GeFail("a string is null");
            const StringHead head = {static_cast<int64_t>(data.size()), static_cast<int64_t>(texts[i].size)};
            std::memcpy(&data[i * sizeof head], &head, sizeof head);
            data.insert(data.end(), texts[i].data, texts[i].data + texts[i].size + 1);
        }
        return SetData(data);
    }

    std::shared_ptr<GeTensor> handle_;
};
} // namespace ge

#endif
