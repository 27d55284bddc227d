// Strings, shapes, descriptions, tensors and attributes.
#include <unordered_set>

#include "cases.h"
#include "securec.h"

using namespace ge;

CASE(strings_and_shapes) {
    const AscendString empty, null(nullptr), text("abc"), cut("abcdef", 2);
    CHECK(empty == null && empty == "" && empty.GetLength() == 0 && string(empty.GetString()).empty());
    CHECK(cut == "ab" && cut != text && cut < text && text > cut && cut <= cut && text >= cut);
    CHECK(text.Find("bc") == 1 && text.Find("x") == string::npos && AscendString("a\0b", 3).GetLength() == 3);
    CHECK(std::unordered_set<AscendString>{text, "abc", cut}.size() == 2 && text.Hash() != cut.Hash());

    Shape shape({2, 3});
    OK(shape.SetDim(1, 5));
    REFUSED("axis", shape.SetDim(2, 1));
    CHECK(shape.GetDims() == Dims{2, 5} && shape.GetDimNum() == 2 && shape.GetDim(1) == 5 && shape.GetDim(2) == 0);
    CHECK(shape.GetShapeSize() == 10 && Shape().GetShapeSize() == 0 && Shape({2, -1}).GetShapeSize() == -1);
    CHECK(Shape({-2}).GetDimNum() == 0 && Shape({-2}).GetShapeSize() == -1 &&
          Shape({INT64_MAX, 2}).GetShapeSize() == 0);
    CHECK(GetSizeByDataType(DT_FLOAT) == 4 && GetSizeByDataType(DT_BF16) == 2 && GetSizeByDataType(DT_STRING) == -1);
    CHECK(GetSizeInBytes(3, DT_INT4) == 2 && GetSizeInBytes(INT64_MAX, DT_INT64) == -1);
    static_assert(DT_BOOL == 12 && DT_MAX == 43 && FORMAT_HWCN == 16 && FORMAT_NCL == 47 && kPlacementDevice == 1, "");
}

CASE(descriptions) {
    TensorDesc desc(Shape({1, -1}), FORMAT_NCHW, DT_INT8);
    desc.SetName(string("d"));
    desc.SetOriginShape(Shape({7}));
    desc.SetOriginFormat(FORMAT_NHWC);
    desc.SetPlacement(kPlacementDevice);
    desc.SetSize(12);
    desc.SetRealDimCnt(2);
    OK(desc.SetShapeRange({{1, 1}, {2, 9}}));
    desc.MutableShape().SetDim(0, 4);

    TensorDesc copy = Tensor(desc.Clone()).GetTensorDesc();
    vector<pair<int64_t, int64_t>> range;
    AscendString name;
    OK(copy.GetShapeRange(range) | copy.GetName(name) | copy.IsValid());
    CHECK(dims_of(copy) == Dims{4, -1} && copy.GetFormat() == FORMAT_NCHW && copy.GetDataType() == DT_INT8);
    CHECK(copy.GetOriginShape().GetDims() == Dims{7} && copy.GetOriginFormat() == FORMAT_NHWC && copy.GetSize() == 12);
    CHECK(copy.GetPlacement() == kPlacementDevice && copy.GetRealDimCnt() == 2 && name == "d" && copy.GetName() == "d");
    CHECK(range.size() == 2 && range[1].first == 2 && range[1].second == 9);

    copy.Update(Shape({3}));
    CHECK(copy.GetFormat() == FORMAT_ND && copy.GetDataType() == DT_FLOAT && dims_of(desc) == Dims{4, -1});
    OK(copy.SetUnknownDimNumShape());
    CHECK(dims_of(copy) == Dims{UNKNOWN_DIM_NUM});
    copy.SetShape(Shape({-3}));
    REFUSED("negative", copy.IsValid());
    copy.SetDataType(DT_UNDEFINED);
    REFUSED("element type", copy.IsValid());
}

CASE(tensors) {
    Tensor tensor = floats({1, 2, 3}), shared = tensor, clone = tensor.Clone();
    reinterpret_cast<float *>(shared.GetData())[0] = 9;
    CHECK(values_of(tensor) == Floats{9, 2, 3} && values_of(clone) == Floats{1, 2, 3});
    OK(tensor.IsValid() | shared.SetShapeDimNum(2) | shared.SetShapeDim(1, 2) | shared.SetDataType(DT_FLOAT16));
    OK(tensor.IsValid() | tensor.SetOriginShapeDimNum(1) | tensor.SetOriginShapeDim(0, 6));
    OK(tensor.SetFormat(FORMAT_NC) | tensor.SetOriginFormat(FORMAT_NCL) | tensor.SetPlacement(kPlacementDevice));
    CHECK(tensor.GetShapeDimNum() == 2 && tensor.GetShapeDim(0) == 3 && tensor.GetDataType() == DT_FLOAT16);
    CHECK(tensor.GetOriginShapeDimNum() == 1 && tensor.GetOriginShapeDim(0) == 6 && tensor.GetFormat() == FORMAT_NC);
    CHECK(tensor.GetOriginFormat() == FORMAT_NCL && tensor.GetPlacement() == kPlacementDevice);
    REFUSED("axis", tensor.SetShapeDim(2, 1));
    REFUSED("axes", tensor.SetShapeDimNum(SIZE_MAX));
    REFUSED("null", tensor.SetData(nullptr, 4));
    OK(tensor.SetData(vector<uint8_t>(5)));
    REFUSED("has 5 bytes", tensor.IsValid());

    int deleted = 0;
    const Tensor::DeleteFunc deleter = [&](uint8_t *data) { delete[] data, deleted++; };
    auto *first = new uint8_t[8];
    OK(tensor.SetData(first, 8, deleter));
    CHECK(shared.GetData() == first && deleted == 0);
    OK(tensor.ResetData(new uint8_t[4], 4, deleter));
    auto released = tensor.ResetData();
    CHECK(deleted == 1 && released && tensor.GetSize() == 0 && !tensor.GetData());
    released.reset();
    CHECK(deleted == 2);
    REFUSED("null", tensor.SetData(nullptr, 4, deleter));

    OK(tensor.SetData(vector<AscendString>{"ab", "c"}));
    const StringHead second = values_of<StringHead>(tensor)[1];
    CHECK(second.len == 1 && string(reinterpret_cast<char *>(tensor.GetData()) + second.addr) == "c");
    OK(tensor.SetData("xyz"));
    CHECK(tensor.GetSize() == sizeof(StringHead) + 4);
}

template <class T>
static void check_round_trip(const T &value) {
    const AttrValue held;
    Operator op("op", "Unknown");
    T from_value = T(), from_node = T();
    OK(held.SetAttrValue(value) | held.GetAttrValue(from_value));
    op.SetAttr("a", value);
    Graph graph("g"), loaded;
    GraphBuffer buffer;
    graph.AddNodeByOp(op);
    OK(graph.SaveToMem(buffer));
    OK(loaded.LoadFromMem(buffer));
    OK(loaded.FindNodeByName("op")->GetAttr("a", from_node));
    CHECK(from_value == value && from_node == value);
}

CASE(attributes) {
    check_round_trip(INT64_MIN), check_round_trip(-7), check_round_trip(UINT32_MAX), check_round_trip(0.1f);
    check_round_trip(true), check_round_trip(DT_BF16), check_round_trip(AscendString("a\0\xff", 3));
    check_round_trip(string()), check_round_trip(Dims{-1, 1LL << 40}), check_round_trip(Dims());
    check_round_trip(vector<int32_t>{1, 2}), check_round_trip(Floats{1.5f}), check_round_trip(Floats());
    check_round_trip(vector<bool>{true, false}), check_round_trip(vector<AscendString>{"", "b"});
    check_round_trip(vector<DataType>{DT_INT4}), check_round_trip(vector<Dims>{{1, 2}, {}});
    check_round_trip(vector<uint8_t>{0, 255});

    Operator op("op", "Unknown");
    Tensor weight = floats({1, 2});
    op.SetAttr("t", weight).SetAttr("ts", vector<Tensor>{weight}).SetAttr("list", {1, 2}).SetAttr("text", "s");
    op.SetAttr(string("big"), int64_t{1} << 40);
    op.SetAttr("nothing", {}).SetAttr("mixed", {1, int64_t{2}}).SetAttr("halves", {0.5f});
    weight.GetData()[0] ^= 1;
    vector<Tensor> weights;
    Dims list;
    AttrValue any;
    string text;
    int32_t small = 5;
    OK(op.GetAttr("t", weight) | op.GetAttr("ts", weights) | op.GetAttr("list", list) | op.GetAttr("text", any));
    OK(any.GetAttrValue(text));
    CHECK(values_of(weight) == Floats{1, 2} && values_of(weights.at(0)) == Floats{1, 2} && list == Dims{1, 2} &&
          text == "s");
    Floats halves;
    CHECK(!op.GetAttr("mixed", list) && !op.GetAttr("nothing", list) && list.empty() && !op.GetAttr("halves", halves));
    REFUSED("does not fit", op.GetAttr("big", small));
    REFUSED("is ListInt, not Int", op.GetAttr("list", small));
    REFUSED("no attribute 'none'", op.GetAttr("none", small));
    REFUSED("null", AttrValue().GetAttrValue(small));
    REFUSED("null", op.SetAttr("text", static_cast<const char *>(nullptr)).GetAttr(nullptr, text));
    CHECK(small == 5);
}

CASE(bounds_checked_functions) {
    char text[6] = "";
    CHECK(strcpy_s(text, sizeof text, "ab") == EOK && strcat_s(text, sizeof text, "cde") == EOK &&
          !strcmp(text, "abcde"));
    CHECK(strcat_s(text, sizeof text, "f") == ERANGE && !*text && strcpy_s(text, sizeof text, nullptr) == EINVAL);
    CHECK(strncpy_s(text, sizeof text, "abcdefgh", 3) == EOK && memmove_s(text + 1, 5, text, 4) == EOK &&
          !strcmp(text, "aabc"));
    CHECK(memcpy_s(text, 2, "xyz", 3) == ERANGE && !text[1] && memcpy_s(text, 6, "xyz", 4) == EOK &&
          !strcmp(text, "xyz"));
    CHECK(memset_s(text, 2, '-', 3) == ERANGE && !strcmp(text, "--z") && memset_s(nullptr, 1, 0, 1) == EINVAL);
    CHECK(sprintf_s(text, sizeof text, "%d", 12345) == 5 && sprintf_s(text, sizeof text, "%d", 123456) == -1 && !*text);
    CHECK(snprintf_s(text, sizeof text, 2, "%d", 123) == -1 && !strcmp(text, "12"));
}
