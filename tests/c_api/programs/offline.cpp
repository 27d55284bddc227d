// Parsing, building, and running the result through acl.
#include <fstream>
#include <iterator>
#include <numeric>

#include "acl/acl.h"
#include "all_ops.h"
#include "cases.h"
#include "ge/ge_ir_build.h"
#include "parser/onnx_parser.h"
#include "parser/tensorflow_parser.h"

using namespace ge;

namespace {
size_t count_of(const Dims &dims) { return static_cast<size_t>(Shape(dims).GetShapeSize()); }

Floats counting(size_t count, float start) {
    Floats values(count);
    std::iota(values.begin(), values.end(), start);
    return values;
}

// A dataset that owns its buffers.
struct Dataset {
    ~Dataset() {
        for (size_t i = 0; i < aclmdlGetDatasetNumBuffers(set); i++) {
            aclDataBuffer *buffer = aclmdlGetDatasetBuffer(set, i);
            if (aclGetDataBufferAddr(buffer)) OK(aclrtFree(aclGetDataBufferAddr(buffer)));
            OK(aclDestroyDataBuffer(buffer));
        }
        OK(aclmdlDestroyDataset(set));
    }

    Dataset &add(const Floats &values, const Dims &dims = {}) {
        void *memory = nullptr;
        const size_t bytes = values.size() * sizeof(float);
        if (bytes) OK(aclrtMalloc(&memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST));
        OK(aclrtMemcpy(memory, bytes, values.data(), bytes, ACL_MEMCPY_HOST_TO_DEVICE));
        OK(aclmdlAddDatasetBuffer(set, aclCreateDataBuffer(memory, bytes)));
        if (dims.empty()) return *this;
        aclTensorDesc *desc = aclCreateTensorDesc(ACL_FLOAT, static_cast<int>(dims.size()), dims.data(), ACL_FORMAT_ND);
        OK(aclmdlSetDatasetTensorDesc(set, desc, aclmdlGetDatasetNumBuffers(set) - 1));
        aclDestroyTensorDesc(desc);
        return *this;
    }

    Dims dims() const {
        const aclTensorDesc *desc = aclmdlGetDatasetTensorDesc(set, 0);
        Dims sizes(aclGetTensorDescNumDims(desc));
        for (size_t axis = 0; axis < sizes.size(); axis++) OK(aclGetTensorDescDimV2(desc, axis, &sizes[axis]));
        return sizes;
    }

    Floats values() const {
        const auto *first = static_cast<float *>(aclGetDataBufferAddr(aclmdlGetDatasetBuffer(set, 0)));
        return Floats(first, first + count_of(dims()));
    }

    aclmdlDataset *set = aclmdlCreateDataset();
};

struct Model {
    Model(const Graph &graph, const Options &options) {
        ModelBufferData buffer;
        OK(aclgrphBuildModel(graph, options, buffer));
        OK(aclgrphSaveModel("model", buffer));
        OK(aclmdlLoadFromMem(buffer.data.get(), buffer.length, &id));
        OK(aclmdlGetDesc(desc, id));
    }
    ~Model() { OK(aclmdlUnload(id) | aclmdlDestroyDesc(desc)); }

    uint32_t id = 0;
    aclmdlDesc *desc = aclmdlCreateDesc();
};

op::Data input(const char *name, int64_t index, const Dims &dims) {
    op::Data data = op::Data(name).set_attr_index(index);
    const TensorDesc desc(Shape(dims), FORMAT_NCHW, DT_FLOAT);
    OK(data.update_input_desc_x(desc) | data.update_output_desc_y(desc));
    return data;
}

Graph relu_graph(const Dims &dims) {
    const op::Data x = input("x", 0, dims);
    const op::Relu relu = op::Relu("relu").set_input_x(x);
    return Graph("relu").SetInputs({x}).SetOutputs({relu});
}

Floats relu(Floats values) {
    for (float &value : values) value = std::max(value, 0.0f);
    return values;
}
} // namespace

CASE(shape_ranges) {
    map<string, string> global = {{ir_option::PRECISION_MODE, "force_fp32"}, {ir_option::INPUT_SHAPE, "x:1,3,5,1"}};
    OK(aclgrphBuildInitialize(global));
    const Model one(relu_graph({-1, 3, 5, -1}),
                    {{ir_option::INPUT_FORMAT, "NCHW"}, {ir_option::INPUT_SHAPE, "8~20,3,5,-1"}});
    for (const int64_t batch : {8, 20, 21, 7}) {
        const Dims dims = {batch, 3, 5, batch % 7 + 1};
        const Floats x = counting(count_of(dims), -50);
        Dataset in, out;
        const aclError status = aclmdlExecute(one.id, in.add(x, dims).set, out.add(Floats(4000)).set);
        if (batch == 21 || batch == 7)
            CHECK(status == ACL_ERROR_GE_SHAPE_INVALID && strstr(aclGetRecentErrMsg(), "8~20"));
        else
            CHECK(status == ACL_SUCCESS && out.dims() == dims && out.values() == relu(x));
    }

    // The indexes decide the order, against that of the names and of SetInputs.
    const op::Data a = input("a", 1, {-1}), b = input("b", 0, {-1, 3, 5, -1});
    const op::Sub difference = op::Sub("difference").set_input_x1(b).set_input_x2(a);
    Graph graph("two");
    graph.SetInputs({a, b}).SetOutputs({difference});
    for (const char *shapes : {"a:1~2;b:8~20,3,5,-1", "8~20,3,5,-1;1~2"}) {
        const Model two(graph, {{ir_option::INPUT_SHAPE, shapes}});
        CHECK(string(aclmdlGetInputNameByIndex(two.desc, 0)) == "b");
        CHECK(string(aclmdlGetOutputNameByIndex(two.desc, 0)) == "output_0_difference_0");
        for (const int64_t batch : {8, 20, 21}) {
            const Dims dims = {batch, 3, 5, 2};
            Dataset in, out;
            in.add(counting(count_of(dims), 0), dims).add({3}, {1});
            CHECK((aclmdlExecute(two.id, in.set, out.add({}).set) == ACL_SUCCESS) == (batch != 21));
            if (batch != 21) CHECK(out.dims() == dims && out.values() == counting(count_of(dims), -3));
        }
    }
    aclgrphBuildFinalize();
}

CASE(refused_builds) {
    ModelBufferData buffer = {};
    const op::Data x("x");
    Operator unknown("strange", "Strange");
    unknown.InputRegister("x"), unknown.OutputRegister("y");
    Graph graph("g");
    REFUSED("not valid", aclgrphBuildModel(graph, {}, buffer));
    graph.SetInputs({x}).SetOutputs({op::Relu("outside")});
    REFUSED("SetOutputs on the graph 'g' has failed: node 'outside'", aclgrphBuildModel(graph, {}, buffer));
    const op::Data y("y");
    unknown.SetInput("x", y);
    REFUSED("Strange: node 'strange'", aclgrphBuildModel(*Graph::ConstructFromInputs({y}, "g"), {}, buffer));
    REFUSED("'nope'", aclgrphBuildModel(relu_graph({2}), {{ir_option::INPUT_SHAPE, string("nope:1")}}, buffer));
    REFUSED("must be one of", aclgrphBuildInitialize({{ir_option::PRECISION_MODE, "fast"}}));
    REFUSED("empty", aclgrphSaveModel("model", buffer));
    OK(aclgrphBuildModel(relu_graph({2}), {}, buffer));
    REFUSED("without .om", aclgrphSaveModel("", buffer));
    REFUSED("No such file", aclgrphSaveModel("missing/model", buffer));
    OK(aclgrphSaveModel(string("$(a) `b`; c"), buffer));
    CHECK(std::ifstream("$(a) `b`; c.om").good());
}

CASE(gears) {
    const Graph graph = relu_graph({-1, 1, -1, -1});
    const Model batches(graph, {{ir_option::INPUT_SHAPE, "x:-1,1,2,2"}, {ir_option::DYNAMIC_BATCH_SIZE, "1,3"}});
    const Model images(graph, {{ir_option::INPUT_SHAPE, "x:1,1,-1,-1"}, {ir_option::DYNAMIC_IMAGE_SIZE, "1,2;3,4"}});
    const Model general(graph, {{ir_option::INPUT_SHAPE, "x:-1,1,2,-1"}, {ir_option::DYNAMIC_DIMS, "1,1;2,3"}});
    aclmdlBatch batch;
    aclmdlHW hw;
    aclmdlIODims dims[2];
    size_t index = 0, count = 0;
    OK(aclmdlGetInputIndexByName(batches.desc, ACL_DYNAMIC_TENSOR_NAME, &index) |
       aclmdlGetDynamicBatch(batches.desc, &batch));
    OK(aclmdlGetDynamicHW(images.desc, SIZE_MAX, &hw) | aclmdlGetInputDynamicGearCount(general.desc, SIZE_MAX, &count));
    OK(aclmdlGetInputDynamicDims(general.desc, SIZE_MAX, dims, 2));
    CHECK(index == 1 && batch.batchCount == 2 && batch.batch[1] == 3 && hw.hw[1][1] == 4 && count == 2 &&
          dims[1].dims[3] == 3);
    CHECK(aclmdlGetInputSizeByIndex(batches.desc, 0) == 48 && aclmdlGetOutputSizeByIndex(images.desc, 0) == 48);

    const Floats x = counting(12, -1);
    Dataset in, out;
    in.add(x).add(Floats(16));
    out.add(Floats(12));
    OK(aclmdlSetDynamicBatchSize(batches.id, in.set, index, 1));
    CHECK(!aclmdlExecute(batches.id, in.set, out.set) && out.values() == Floats{0, 0, 1, 2});
    CHECK(!aclmdlGetCurOutputDims(batches.desc, 0, dims) && dims[0].dims[0] == 1);
    CHECK(aclmdlSetDynamicBatchSize(batches.id, in.set, index, 2) == ACL_ERROR_GE_DYNAMIC_BATCH_SIZE_INVALID);
    OK(aclmdlSetDynamicHWSize(images.id, in.set, index, 1, 2));
    CHECK(!aclmdlExecute(images.id, in.set, out.set) && out.dims() == Dims{1, 1, 1, 2});
    OK(aclmdlSetInputDynamicDims(general.id, in.set, index, &dims[1]));
    CHECK(!aclmdlExecute(general.id, in.set, out.set) && out.dims() == Dims{2, 1, 2, 3} && out.values() == relu(x));
}

CASE(acl_queries_and_streams) {
    int32_t device = -1;
    uint32_t devices = 0, ids[3];
    aclrtRunMode mode;
    aclrtContext context, current;
    CHECK(aclInit(nullptr) == ACL_SUCCESS && aclInit(nullptr) == ACL_ERROR_REPEAT_INITIALIZE);
    OK(aclrtSetDevice(0) | aclrtGetDevice(&device) | aclrtGetDeviceCount(&devices) | aclrtGetRunMode(&mode));
    OK(aclrtCreateContext(&context, 0));
    OK(aclrtSetCurrentContext(context) | aclrtGetCurrentContext(&current));
    CHECK(device == 0 && devices == 1 && mode == ACL_HOST && current == context && *aclrtGetSocName());
    CHECK(aclDataTypeSize(ACL_INT64) == 8 && aclFloatToFloat16(1) == 0x3C00 && aclFloat16ToFloat(0xC000) == -2);

    const Model model(relu_graph({-1, 2}), {{ir_option::INPUT_SHAPE, "x:1~4,2"}});
    aclmdlIODims dims;
    aclmdlIODimsRange range;
    size_t index = 9, work = 0, weights = 0;
    const aclmdlDesc *read_only = model.desc;
    CHECK(aclmdlGetNumInputs(read_only) == 1 && aclmdlGetNumOutputs(read_only) == 1);
    CHECK(!aclmdlGetOutputIndexByName(model.desc, "output_0_relu_0", &index) && index == 0);
    CHECK(aclmdlGetInputDataType(model.desc, 0) == ACL_FLOAT &&
          aclmdlGetOutputDataType(model.desc, 1) == ACL_DT_UNDEFINED);
    CHECK(aclmdlGetInputFormat(model.desc, 0) == ACL_FORMAT_ND &&
          aclmdlGetOutputFormat(model.desc, 0) == ACL_FORMAT_ND);
    CHECK(!aclmdlGetInputDims(model.desc, 0, &dims) && dims.dims[0] == -1 &&
          !aclmdlGetInputDimsV2(model.desc, 0, &dims));
    CHECK(!aclmdlGetOutputDims(model.desc, 0, &dims) && dims.dims[1] == 2 && aclmdlGetOutputDims(model.desc, 1, &dims));
    CHECK(!aclmdlGetInputDimsRange(model.desc, 0, &range) && range.range[0][1] == 4 &&
          aclmdlGetInputDims(nullptr, 0, &dims));

    std::ifstream file("model.om", std::ios::binary);
    const string bytes(std::istreambuf_iterator<char>(file), {});
    OK(aclmdlQuerySize("model.om", &work, &weights) | aclmdlLoadFromFile("model.om", &ids[0]));
    OK(aclmdlLoadFromFileWithMem("model.om", &ids[1], nullptr, 0, nullptr, 0));
    OK(aclmdlLoadFromMemWithMem(bytes.data(), bytes.size(), &ids[2], nullptr, 0, nullptr, 0));
    CHECK(aclmdlLoadFromMem(bytes.data(), bytes.size() - 1, &devices) && aclGetRecentErrMsg());
    {
        Dataset in, out, small;
        aclrtStream stream;
        aclrtEvent start, end;
        void *host = nullptr;
        float elapsed = -1;
        in.add({-1, 2}, {1, 2}), out.add(Floats(8)), small.add(Floats(1));
        CHECK(aclmdlExecute(ids[0], in.set, small.set) && aclmdlExecute(ids[1], nullptr, out.set));
        OK(aclrtCreateStream(&stream) | aclrtCreateEvent(&start) | aclrtCreateEvent(&end) | aclrtMallocHost(&host, 8));
        aclDataBuffer *buffer = aclmdlGetDatasetBuffer(out.set, 0);
        void *result = aclGetDataBufferAddr(buffer);
        OK(aclrtMemset(result, 32, 0xFF, 32) | aclUpdateDataBuffer(buffer, result, 8) |
           aclrtRecordEvent(start, stream));
        OK(aclmdlExecuteAsync(ids[2], in.set, out.set, stream));
        OK(aclrtMemcpyAsync(host, 8, result, 8, ACL_MEMCPY_DEVICE_TO_HOST, stream));
        OK(aclrtRecordEvent(end, stream));
        OK(aclrtSynchronizeEvent(end) | aclrtSynchronizeStream(stream) | aclrtSynchronizeDevice());
        CHECK(static_cast<float *>(host)[1] == 2 && !aclrtEventElapsedTime(&elapsed, start, end) && elapsed >= 0);
        const aclTensorDesc *desc = aclmdlGetDatasetTensorDesc(out.set, 0);
        CHECK(aclGetTensorDescType(desc) == ACL_FLOAT && aclGetTensorDescFormat(desc) == ACL_FORMAT_ND);
        CHECK(aclGetTensorDescSize(desc) == 8 && aclGetTensorDescElementCount(desc) == 2 &&
              aclGetTensorDescDim(desc, 1) == 2);
        CHECK(aclGetDataBufferSize(buffer) == 8 && aclGetDataBufferSizeV2(buffer) == 8 &&
              !aclCreateTensorDesc(ACL_FLOAT, -1, nullptr, ACL_FORMAT_ND));
        OK(aclrtDestroyEvent(start) | aclrtDestroyEvent(end) | aclrtDestroyStream(stream) | geCheckHostMemory(host, 8));
        OK(aclrtFreeHost(host));
    }
    for (const uint32_t id : ids) CHECK(!aclmdlUnload(id) && aclmdlUnload(id));
    CHECK(!aclrtGetMemInfo(ACL_HBM_MEM, &work, &weights) && work > 0 && work <= weights);
    OK(aclrtDestroyContext(context) | aclrtResetDevice(0) | aclFinalize());
}

// The test writes bundle.om.
CASE(bundles) {
    uint32_t bundle = 0, member = 0;
    size_t count = 0;
    OK(aclmdlBundleLoadFromFile("bundle.om", &bundle));
    OK(aclmdlBundleGetModelNum(bundle, &count) | aclmdlBundleGetModelId(bundle, 1, &member));
    Dataset in, out;
    CHECK(count == 2 && !aclmdlExecute(member, in.add({1, 2}).set, out.add({}).set) && out.values() == Floats{-1, -2});
    CHECK(aclmdlBundleGetModelId(bundle, 2, &member) && !aclmdlBundleUnload(bundle));
}

// The test writes model.onnx and model.pb, which give relu(x @ w) for an x of shape [n, 2], and checks the results.
CASE(parsers) {
    Graph from_file, from_memory, from_tensorflow, cut;
    std::ifstream file("model.onnx", std::ios::binary);
    const string bytes(std::istreambuf_iterator<char>(file), {});
    OK(aclgrphParseONNX("model.onnx", Options{{ir_option::OUTPUT, "named"}}, from_file));
    OK(aclgrphParseONNXFromMem(bytes.data(), bytes.size(), {{ir_option::INPUT_SHAPE, "x:3,2"}}, from_memory));
    OK(aclgrphParseTensorFlow("model.pb", from_tensorflow));
    OK(aclgrphParseONNX("model.onnx", {{ir_option::OUT_NODES, "product:0"}, {ir_option::INPUT_FP16_NODES, "x"}}, cut));
    REFUSED("missing.onnx", aclgrphParseONNX("missing.onnx", {}, cut));
    REFUSED("null", aclgrphParseONNX(nullptr, {}, cut));
    REFUSED("null", aclgrphParseONNXFromMem(nullptr, 1, {}, cut));
    REFUSED("ONNX", aclgrphParseONNXFromMem(bytes.data(), bytes.size() / 2, {}, cut));
    REFUSED("gears",
            aclgrphParseTensorFlow("model.pb",
                                   {{ir_option::INPUT_SHAPE, "x:-1,2"}, {ir_option::DYNAMIC_BATCH_SIZE, "1,2"}}, cut));
    AscendString type;
    CHECK(from_file.GetName() == "named" && !from_file.FindNodeByName("product")->GetType(type) &&
          type == "BatchMatMulV2");
    OK(from_file.SaveToFile("parsed.air"));

    const auto save = [](const Graph &graph, const Options &options, const char *name) {
        ModelBufferData buffer;
        OK(aclgrphBuildModel(graph, options, buffer));
        OK(aclgrphSaveModel(name, buffer));
    };
    save(from_file, {{ir_option::INPUT_SHAPE, "x:1~4,2"}}, "from_file");
    save(from_memory, {}, "from_memory");
    save(from_tensorflow, {{ir_option::INPUT_SHAPE, "x:3,2"}}, "from_tensorflow");
    save(cut, {}, "cut");
}
