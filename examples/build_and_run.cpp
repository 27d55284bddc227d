// Builds relu(x @ w + 1) for any number of rows, runs it in a session, and compiles it to an .om.
//
//     c++ build_and_run.cpp $(ge config --cflags --libs) -o build_and_run
#include <es_all_ops.h>
#include <ge/ge_api.h>
#include <ge/ge_ir_build.h>

#include <iostream>

static void require(bool holds) {
    if (holds) return;
    std::cerr << ge::GEGetErrorMsg() << "\n";
    std::exit(1);
}

int main() {
    ge::es::EsGraphBuilder builder("layer");
    const auto x = builder.CreateInput(0, "x").SetOriginSymbolShape({"rows", "2"});
    const auto w = builder.CreateConst(std::vector<float>{1, -1, 2, -2}, {2, 2});
    const std::unique_ptr<ge::Graph> graph = builder.BuildAndReset({ge::es::Relu(ge::es::MatMul(x, w) + 1.0f)});
    require(graph != nullptr);

    const float row[] = {3, 4};
    const ge::Tensor input(ge::TensorDesc(ge::Shape({1, 2})), reinterpret_cast<const uint8_t *>(row), sizeof row);
    std::vector<ge::Tensor> outputs;
    require(ge::GEInitialize({}) == ge::SUCCESS);
    ge::Session session({});
    require(session.AddGraph(0, *graph) == ge::SUCCESS && session.RunGraph(0, {input}, outputs) == ge::SUCCESS);
    const auto *y = reinterpret_cast<const float *>(outputs[0].GetData());
    std::cout << y[0] << " " << y[1] << "\n";

    ge::ModelBufferData model;
    require(ge::aclgrphBuildModel(*graph, {{ge::ir_option::INPUT_SHAPE, "x:1,2"}}, model) == ge::GRAPH_SUCCESS);
    require(ge::aclgrphSaveModel("layer", model) == ge::GRAPH_SUCCESS);
    return static_cast<int>(ge::GEFinalize());
}
