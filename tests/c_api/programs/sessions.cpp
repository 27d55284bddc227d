// The C++ builder, and sessions.
#include <future>
#include <thread>

#include "acl/acl.h"
#include "cases.h"
#include "es_all_ops.h"
#include "es_graph_builder.h"
#include "ge/ge_api_v2.h"

using namespace ge;

// 2 * a + b, whose inputs must have one length.
static Graph affine_graph() {
    es::EsGraphBuilder builder("affine");
    auto inputs = builder.CreateInputs<2>();
    for (auto &input : inputs) input.SetOriginSymbolShape({"n"});
    return *builder.BuildAndReset({2 * inputs[0] + inputs[1]});
}

CASE(cpp_builder) {
    es::EsGraphBuilder builder("g"), other("other");
    es::EsTensorHolder x = builder.CreateInput(0, "x", DT_FLOAT, FORMAT_ND, {2, 2});
    es::EsTensorHolder flag = builder.CreateInput(1, "flag").SetDataType(DT_BOOL).SetFormat(FORMAT_ND).SetShape({});
    const auto halves = es::SplitD(x, 2, 0, 2);
    const es::TopKV2Output top = es::TopKV2(es::Reshape(x, Dims{4}), builder.CreateScalar(int32_t{1}));
    const auto branch = [](const char *name, float factor) {
        es::EsGraphBuilder inner(name);
        return inner.BuildAndReset({es::Mul(inner.CreateInputs(1).at(0), factor)});
    };
    const auto chosen = es::If(flag, {x}, 1, branch("then", 10), branch("else", 100));
    const auto mask = es::Const(builder, builder.CreateBoolTensor({true, false}, {2}));
    const auto product = es::MatMul(x, builder.CreateConst(Floats{1, 0, 0, 2}, {2, 2}));
    const auto half = builder.CreateConstV2(vector<uint16_t>{0x3C00}, {1}, DT_FLOAT16);

    OK(builder.SetAttr("i", 1) | builder.SetAttr("s", "t") | builder.SetAttr("b", true));
    OK(x.SetAttr("i", 1) | x.SetAttr("s", "t") | x.SetAttr("b", true) | product.AddControlEdge({flag}));
    OK(x.SetAttrForNode("i", int64_t{3}) | x.SetAttrForNode("s", "t") | x.SetAttrForNode("b", false));
    bool transposed = true;
    CHECK(halves.at(1).GetProducerOutIndex() == 1 && name_of(*halves[1].GetProducer()) == "SplitD_0");
    CHECK(!product.GetProducer()->GetAttr("transpose_x1", transposed) && !transposed &&
          product.GetProducer()->GetInputsSize() == 2);
    REFUSED("another builder", !(x + other.CreateVariable(0, "v")).GetCTensorHolder());
    REFUSED("another builder", !builder.BuildAndReset({other.CreateVector({1, 2})}));
    REFUSED("has 4 bytes", !builder.CreateConst(Floats{1}, {2}).GetCTensorHolder());
    REFUSED("Add: the input 'x1' is null", !es::Add(1, 2).GetCTensorHolder());
    REFUSED("If: 'else_branch' is null", es::If(flag, {x}, 1, branch("dropped", 1), nullptr).empty());
    REFUSED("cannot be -1", es::SplitD(x, -1, 0, 2).empty());

    OK(es::EsGraphBuilder::SetOutput(es::Cast(es::Mul(half, 0.1f), DT_FLOAT), 5));
    const auto graph = builder.BuildAndReset(
        {(halves[1] - halves[0]) / 2.0f, top.indices, chosen.at(0), es::SelectV2(mask, x, 0), product});
    REFUSED("has been built", !builder.BuildAndReset());

    OK(GEInitializeV2(Options{{"ge.exec.deviceId", "0"}}));
    Session session(Options{});
    OK(session.AddGraph(0, *graph));
    const auto outputs =
        run(session, 0, {tensor_of(Floats{1, 2, 7, 4}, {2, 2}), tensor_of(vector<uint8_t>{0}, {}, DT_BOOL)});
    CHECK(values_of(outputs.at(0)) == Floats{3, 1} && values_of<int32_t>(outputs[1]) == vector<int32_t>{2});
    CHECK(values_of(outputs[2]) == Floats{100, 200, 700, 400} && values_of(outputs[3]) == Floats{1, 0, 7, 0});
    CHECK(values_of(outputs[4]) == Floats{1, 4, 7, 8} && values_of(outputs.at(5)) == Floats{0.0999755859375f});
    OK(GEFinalizeV2());
}

CASE(sessions) {
    Graph graph = affine_graph();
    vector<Tensor> outputs;
    Session session(Options{}), misspelt(map<string, string>{{"ge.graphRunMod", "0"}});
    REFUSED("GEInitialize", session.AddGraph(1, graph));
    REFUSED("did you mean 'ge.graphRunMode'", GEInitialize({{"ge.graphRunMod", "0"}}));
    OK(GEInitialize({}));
    REFUSED("unknown option", misspelt.AddGraph(1, graph));
    REFUSED("not valid", session.AddGraph(1, Graph("empty")));
    REFUSED("no graph 1", session.RunGraph(1, {}, outputs));
    CHECK(GEGetErrorMsg() == "the session has no graph 1" && GEGetErrorMsgV2() == GEGetErrorMsg().c_str());
    CHECK(session.GetSessionId() != misspelt.GetSessionId() && session.IsGraphNeedRebuild(1));

    OK(session.AddGraph(1, graph, {{"ge.oo.level", "O3"}}) | session.AddGraphWithCopy(2, graph));
    OK(graph.FindNodeByName("Const_0")->SetAttr("value", tensor_of(Floats{3}, {}))); // only graph 1 is shared
    OK(session.AddGraph(2, graph) | session.CompileGraph(1));
    OK(session.BuildGraph(2, {Tensor(TensorDesc(Shape({2}))), Tensor(TensorDesc(Shape({2})))}));
    for (int round = 0; round < 2; round++) { // in the helper, and then in this process
        CHECK(values_of(run(session, 1, {floats({1, 2}), floats({0, 1})}).at(0)) == Floats{3, 7});
        CHECK(values_of(run(session, 2, {floats({1}), floats({5})}).at(0)) == Floats{7});
        CHECK(dims_of(run(session, 2, {floats({}), floats({})}).at(0).GetTensorDesc()) == Dims{0});
    }
    REFUSED("input_1", session.RunGraph(1, {floats({1, 2}), floats({1, 2, 3})}, outputs));
    REFUSED("takes 2 inputs", session.RunGraph(1, {floats({1})}, outputs));
    REFUSED("input 1: the tensor has 4 bytes",
            session.RunGraph(1, {floats({1, 2}), tensor_of(Floats{1}, {2})}, outputs));

    vector<std::thread> threads;
    for (size_t size = 1; size <= 3; size++)
        threads.emplace_back([&session, size] {
            for (int i = 0; i < 20; i++)
                CHECK(values_of(run(session, 2, {floats(Floats(size, 1)), floats(Floats(size, 2))}).at(0)) ==
                      Floats(size, 4));
        });
    for (std::thread &thread : threads) thread.join();

    std::promise<Floats> result;
    std::promise<string> failure;
    OK(session.RunGraphAsync(1, {floats({1}), floats({1})}, [&](Status status, vector<Tensor> &made) {
        result.set_value(status ? Floats() : values_of(made.at(0)));
    }));
    OK(session.RunGraphAsync(
        1, {}, [&](Status status, vector<Tensor> &) { failure.set_value(status ? GEGetErrorMsg() : ""); }));
    CHECK(result.get_future().get() == Floats{4} && failure.get_future().get().find("takes 2 inputs") != string::npos);
    REFUSED("callback", session.RunGraphAsync(1, {}, nullptr));
    REFUSED("no graph 9", session.RunGraphAsync(9, {}, [](Status, vector<Tensor> &) { abort(); }));

    aclrtStream stream = nullptr;
    float on_host = 0;
    OK(aclrtCreateStream(&stream));
    OK(session.RunGraphWithStreamAsync(2, stream, {floats({1}), floats({1})}, outputs));
    const uint8_t *memory = outputs.at(0).GetData();
    OK(session.RunGraphWithStreamAsync(2, stream, {floats({2}), floats({1})}, outputs));
    OK(aclrtMemcpy(&on_host, 4, memory, 4, ACL_MEMCPY_DEVICE_TO_HOST));
    CHECK(on_host == 5 && outputs[0].GetPlacement() == kPlacementDevice);
    REFUSED("output 0 has 4 bytes",
            session.RunGraphWithStreamAsync(2, stream, {floats({1, 2}), floats({1, 2})}, outputs));
    OK(aclrtDestroyStream(stream));
    REFUSED("stream", session.RunGraphWithStreamAsync(2, stream, {floats({1}), floats({1})}, outputs));

    CHECK(!session.IsGraphNeedRebuild(1) && !session.RemoveGraph(1));
    REFUSED("no graph 1", session.RemoveGraph(1));
    OK(GEFinalize());
    REFUSED("GEInitialize", session.RunGraph(2, {floats({1}), floats({1})}, outputs));
}

// What depends on more than the inputs' shapes must not be answered by the model of an earlier run.
CASE(values_that_decide_shapes_and_writes_in_place) {
    es::EsGraphBuilder reducing("reducing"), writing("writing");
    const auto x = reducing.CreateInput(0, "x", DT_FLOAT, FORMAT_ND, {2, 2});
    const auto memory = writing.CreateInput(0, "memory", "RefData");
    OK(GEInitialize({}));
    Session session(Options{});
    OK(session.AddGraph(
        1, *reducing.BuildAndReset({es::ReduceSum(x, reducing.CreateInput(1, "axes", DT_INT64, FORMAT_ND, {1}))})));
    OK(session.AddGraph(2, *writing.BuildAndReset({es::AssignAdd(memory, Floats{1, 2})})) | session.CompileGraph(1));
    const Tensor counter = floats({0, 0});
    for (const int64_t axis : {0, 1, 0}) {
        const auto outputs =
            run(session, 1, {tensor_of(Floats{1, 2, 3, 4}, {2, 2}), tensor_of(Dims{axis}, {1}, DT_INT64)});
        CHECK(values_of(outputs.at(0)) == (axis ? Floats{3, 7} : Floats{4, 6}));
        run(session, 2, {counter});
    }
    CHECK(values_of(counter) == Floats{3, 6});
}

CASE(no_python) {
    OK(GEInitialize({}));
    Session session(Options{});
    OK(session.AddGraph(1, affine_graph()));
    setenv("GE_PYTHON", "./no such python", 1);
    REFUSED("'./no such python' does not start", session.CompileGraph(1));
    setenv("GE_PYTHON", "/bin/false", 1);
    REFUSED("has ended with status 1", session.CompileGraph(1));
    REFUSED("make a new session", session.CompileGraph(1));
}
