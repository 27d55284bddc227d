// Operators, nodes and graphs.
#include <fstream>
#include <iterator>
#include <random>
#include <sstream>

#include "all_ops.h"
#include "cases.h"

namespace ge {
REG_OP(Mine)
    .INPUT(x, TensorType({DT_FLOAT, DT_INT32}))
    .OPTIONAL_INPUT(extra, TensorType::ALL())
    .DYNAMIC_INPUT(more, TensorType::ALL())
    .OUTPUT(y, TensorType({DT_FLOAT}))
    .DYNAMIC_OUTPUT(z, TensorType::ALL())
    .ATTR(sizes, ListInt, {1, 2})
    .ATTR(label, String, "none")
    .ATTR(words, ListString, {})
    .REQUIRED_ATTR(factor, Float)
    .GRAPH(body)
    .OP_END_FACTORY_REG(Mine)
}

using namespace ge;

static op::Data data(const char *name, const Dims &dims, DataType type = DT_FLOAT) {
    op::Data input(name);
    input.update_input_desc_x(TensorDesc(Shape(dims), FORMAT_ND, type));
    return input;
}

template <class Op>
static Graph unary_graph() {
    const op::Data x("x");
    Graph graph("branch");
    const Op y = Op("y").set_input_x(x);
    return graph.SetInputs({x}).SetOutputs({y});
}

// cond ? -x : relu(x), with two branches of one name.
static Graph branching_graph() {
    const op::Data cond = data("cond", {}, DT_BOOL), x = data("x", {2});
    op::If choice("choice");
    choice.set_input_cond(cond)
        .create_dynamic_input_input(1)
        .set_dynamic_input_input(0, x)
        .create_dynamic_output_output(1);
    choice.set_subgraph_builder_then_branch(unary_graph<op::Neg>)
        .set_subgraph_builder_else_branch(unary_graph<op::Relu>);
    return Graph("root").SetInputs({cond, x}).SetOutputs({choice});
}

CASE(declared_operators) {
    const op::Data x;
    op::Mine mine("mine");
    CHECK(x.GetName().find("Data_") == 0 && x.GetName() != op::Data().GetName() && mine.GetOpType() == "Mine");
    CHECK(mine.get_attr_sizes() == Dims{1, 2} && mine.get_attr_label() == "none" && mine.get_attr_words().empty());
    mine.set_attr_sizes({3}).set_attr_label(AscendString("l")).set_attr_words({"a", "b"}).set_attr_factor(2);
    CHECK(mine.get_attr_sizes() == Dims{3} && mine.get_attr_words().size() == 2 && mine.get_attr_factor() == 2);
    CHECK(mine.GetInputsSize() == 1 && mine.set_input_extra_by_name(x, "y").GetInputsSize() == 2);

    const op::Relu reader = op::Relu("reader").set_input_x(mine);
    mine.create_dynamic_input_byindex_more(2, 1).set_dynamic_input_more(1, x, "y").create_dynamic_output_z(2, false);
    const TensorDesc desc(Shape({5}), FORMAT_NCHW, DT_INT32);
    OK(mine.update_dynamic_input_desc_more(0, desc) | mine.update_dynamic_output_desc_z(1, desc));
    OK(mine.update_output_desc_y(TensorDesc(Shape({6}))));
    CHECK(mine.GetDynamicInputNum("more") == 2 && mine.GetDynamicOutputNum("z") == 2 && mine.GetOutputsSize() == 3);
    CHECK(dims_of(mine.GetInputDesc(1)) == Dims{5} && dims_of(mine.get_dynamic_input_desc_more(0)) == Dims{5});
    CHECK(dims_of(mine.get_dynamic_output_desc_z(1)) == Dims{5} && dims_of(mine.GetOutputDescByName("y")) == Dims{6});
    CHECK(dims_of(reader.get_input_desc_x()) == Dims{6}); // still of y, which has moved
    REFUSED("has 3 outputs", op::Relu("r").set_input_x(mine).GetInputsSize());
    REFUSED("no input 'w': it has x, more0", !mine.SetInput("w", x).IsEmpty());
    REFUSED("the limit", !op::Pack().create_dynamic_input_x(UINT32_MAX).GetInputsSize());

    int64_t number = 0;
    mine.SetInputAttr("x", "a", 4).SetOutputAttr(0, "a", 5);
    CHECK(!mine.GetInputAttr(0, "a", number) && number == 4 && !mine.GetOutputAttr("z0", "a", number) && number == 5);

    vector<AscendString> types;
    Dims sizes;
    OK(OperatorFactory::GetOpsTypeList(types) | OperatorFactory::CreateOperator("m", "Mine").GetAttr("sizes", sizes));
    CHECK(sizes == Dims{1, 2} && std::count(types.begin(), types.end(), "Mine") && types.size() > 150);
    CHECK(OperatorFactory::IsExistOp(string("Conv2D")) && !OperatorFactory::IsExistOp(nullptr));
    REFUSED("'Nope'", OperatorFactory::CreateOperator("n", "Nope").IsEmpty());
    AscendString name;
    REFUSED("empty", Operator().GetName(name));
    REFUSED("null", Operator(nullptr, "Add").IsEmpty());
}

CASE(inputs_and_outputs) {
    const op::Data a("a"), b("b");
    const op::Const c = op::Const("c").set_attr_value(floats({7}));
    const op::Add sum = op::Add("sum").set_input_x1(a).set_input_x2(c);
    op::Neg("forgotten").set_input_x(sum).AddControlInput(b);
    Tensor constant;
    OK(sum.GetInputConstData("x2", constant));
    REFUSED("no constant", sum.GetInputConstData("x1", constant));

    Graph graph("g");
    REFUSED("not valid", graph.SetAttr("a", 1));
    REFUSED("cannot be an input", !graph.SetInputs({sum}).IsValid());
    CHECK(graph.SetInputs({b, a}).IsValid() && names_of(graph.GetDirectNode()) == "b a c sum forgotten");
    CHECK(b.get_attr_index() == 0 && a.get_attr_index() == 1 && values_of(constant) == Floats{7});
    REFUSED("once", graph.SetInputs({a}).IsValid());
    const auto output = [&](int place) {
        return name_of(*graph.FindNodeByName("NetOutput_g")->GetInDataNodesAndPortIndexs(place).first);
    };
    CHECK(graph.SetOutputs(vector<pair<Operator, vector<size_t>>>{{sum, {}}, {c, {0}}}).IsValid() && output(1) == "c");
    CHECK(graph.SetOutputs(vector<pair<Operator, AscendString>>{{a, ""}}).IsValid() && output(0) == "a");
    CHECK(graph.SetOutputs(vector<pair<Operator, string>>{{b, "y"}}).IsValid() && output(0) == "b");
    CHECK(!graph.SetOutputs(vector<pair<GNode, int32_t>>{{*graph.FindNodeByName("sum"), 0}}) && output(0) == "sum");
    REFUSED("no output 1", graph.SetOutputs(vector<pair<GNode, int32_t>>{{*graph.FindNodeByName("sum"), 1}}));
    CHECK(graph.SetTargets({c}).FindNodeByName("NetOutput_g")->GetInControlNodes().size() == 1);

    const GraphPtr again = Graph::ConstructFromInputs({a}, "again");
    CHECK(again->GetName() == "again" && again->GetDirectNode().size() == 5 && graph.GetDirectNode().size() == 6);
    REFUSED("at least one", !Graph::ConstructFromInputs({}, "none"));
    const op::Data twin("twin");
    op::Neg("twin").set_input_x(twin);
    REFUSED("two operators are named 'twin'", !Graph::ConstructFromInputs({twin}, "g"));

    vector<string> names;
    vector<Operator> found;
    Operator op;
    CHECK(!graph.GetAllOpName(names) && names.empty() && !graph.FindOpByType("Add", found) && found.empty());
    REFUSED("no operator 'sum'", graph.FindOpByName("sum", op));
    OK(graph.AddOp(sum) | graph.AddOp(b) | graph.AddOp(a));
    REFUSED("already", graph.AddOp(a));
    OK(graph.GetAllOpName(names) | graph.FindOpByType("Data", found) | graph.FindOpByName(string("sum"), op));
    CHECK(names == vector<string>{"a", "b", "sum"} && found.size() == 2 && op.GetOpType() == "Add");
}

CASE(editing) {
    GNode survivor;
    {
        Graph graph("g"), other("other"), copy("copy");
        GNode x = graph.AddNodeByOp(op::Data("x")), c = graph.AddNodeByOp(op::Const("c").set_attr_value(floats({2})));
        GNode sum = graph.AddNodeByOp(Operator("sum", "Add")), stranger = other.AddNodeByOp(op::Relu("stranger"));
        OK(graph.AddDataEdge(x, 0, sum, 0) | graph.AddDataEdge(c, 0, sum, 1) | graph.AddControlEdge(x, c));
        REFUSED("is connected", graph.AddDataEdge(c, 0, sum, 0));
        REFUSED("no input 2", graph.AddDataEdge(c, 0, sum, 2));
        REFUSED("negative", graph.AddDataEdge(c, -1, sum, -1));
        REFUSED("not both", graph.AddDataEdge(x, 0, stranger, 0));
        REFUSED("empty", graph.AddControlEdge(x, GNode()));
        REFUSED("already has a node", !graph.AddNodeByOp(op::Data("x")).GetHandle());
        CHECK(c.GetOutDataNodesAndPortIndexs(0).at(0).second == 1 && name_of(*x.GetOutControlNodes().at(0)) == "c");

        int32_t index = 0;
        Tensor constant;
        TensorDesc desc;
        AttrValue value;
        AscendString type;
        OK(sum.GetInputIndexByName("x2", index) | sum.GetInputConstData(1, constant) | sum.GetType(type));
        CHECK(index == 1 && values_of(constant) == Floats{2} && type == "Add" && !sum.GetOutputIndexByName("y", index));
        OK(sum.UpdateInputDesc(0, TensorDesc(Shape({3}))) | sum.UpdateOutputDesc(0, TensorDesc(Shape({4}))));
        OK(sum.SetInputAttr("i", 0, 1) | sum.SetOutputAttr("o", 0, "text") | sum.SetAttr("n", index) |
           graph.SetAttr("g", 2.5f));
        OK(copy.CopyFrom(graph));
        OK(graph.RemoveEdge(x, 0, sum, 0) | graph.RemoveEdge(x, -1, c, -1) | graph.RemoveNode(c));
        REFUSED("no edge", graph.RemoveEdge(x, 0, sum, 0));
        REFUSED("no control edge", graph.RemoveEdge(x, -1, sum, -1));
        REFUSED("is not in", graph.RemoveNode(c));
        CHECK(names_of(graph.GetAllNodes()) == "x sum" && !sum.GetInDataNodesAndPortIndexs(1).first &&
              name_of(c) == "c");

        survivor = *copy.FindNodeByName("sum");
        float number = 0;
        CHECK(copy.GetName() == "copy" && !copy.GetAttr("g", value) && !value.GetAttrValue(number) && number == 2.5f);
        CHECK(!survivor.GetInputDesc(0, desc) && dims_of(desc) == Dims{3} && !survivor.GetInputAttr("i", 0, value));
        CHECK(!survivor.GetOutputDesc(0, desc) && dims_of(desc) == Dims{4} && !survivor.GetOutputAttr("o", 0, value));
        REFUSED("no output -1", survivor.GetOutputDesc(-1, desc));
    }
    CHECK(survivor.HasAttr("n") && !survivor.HasAttr("m") &&
          name_of(*survivor.GetInDataNodesAndPortIndexs(1).first) == "c");

    // Nothing recurses along a chain, when it is collected, copied or freed.
    const op::Data start("start");
    Operator last = start;
    for (int i = 0; i < 20000; i++) last = op::Relu().set_input_x(last);
    Graph chain;
    CHECK(!chain.CopyFrom(*Graph::ConstructFromInputs({start}, "chain")) && chain.GetName() == "chain");
    CHECK(chain.GetDirectNode().size() == 20001);
}

CASE(subgraphs) {
    Graph root = branching_graph(), loaded, spare("spare");
    GraphBuffer buffer;
    OK(root.SaveToMem(buffer));
    OK(loaded.LoadFromSerializedModelArray(buffer.GetData(), buffer.GetSize()));
    CHECK(loaded.GetAllSubgraphs().size() == 2 && loaded.GetDirectNode().size() == 4 &&
          loaded.GetAllNodes().size() == 10);
    GNode choice = *loaded.FindNodeByName("choice");
    GraphPtr second;
    vector<GraphPtr> all;
    OK(choice.GetSubgraph(1, second) | choice.GetALLSubgraphs(all));
    CHECK(second->GetName() == "branch_1" && all.size() == 2 && loaded.GetSubGraph("branch"));
    REFUSED("no subgraph 2", choice.GetSubgraph(2, all[0]));
    REFUSED("part of", choice.SetSubgraph("then_branch", loaded));
    REFUSED("no subgraph 'body'", choice.SetSubgraph("body", *second));
    REFUSED("itself", second->AddSubGraph(loaded));
    REFUSED("already", loaded.AddSubGraph(*second));

    OK(loaded.RemoveSubgraph("branch_1") | spare.SetValid());
    REFUSED("no subgraph 'branch_1'", !loaded.GetSubGraph("branch_1"));
    OK(loaded.AddSubGraph(*second) | loaded.AddSubGraph(spare));
    CHECK(!choice.GetSubgraph(1, second) && loaded.GetAllSubgraphs().size() == 3);
    OK(choice.SetSubgraph("then_branch", *second));
    GNode inner = *second->FindNodeByName("y");
    REFUSED("is not in", loaded.RemoveNode(inner));
    OK(loaded.RemoveNode(inner, true));

    const op::Data index("index");
    op::Case which = op::Case("which").set_input_branch_index(index).create_dynamic_subgraph_branches(1);
    which.set_dynamic_subgraph_builder_branches(0, []() -> Graph { throw 1; });
    REFUSED("'branches0' of node 'which'", !Graph::ConstructFromInputs({index}, "g"));

    op::If late("late");
    const GNode late_node = spare.AddNodeByOp(late);
    late.set_subgraph_builder_else_branch(unary_graph<op::Neg>);
    CHECK(!late_node.GetSubgraph(1, second) && second->GetDirectNode().size() == 3);

    OK(GEInitialize({}));
    Session session(Options{});
    OK(session.AddGraph(1, root));
    for (const bool cond : {true, false}) {
        const auto outputs = run(session, 1, {tensor_of(vector<uint8_t>{cond}, {}, DT_BOOL), floats({-1, 2})});
        CHECK(values_of(outputs.at(0)) == (cond ? Floats{1, -2} : Floats{0, 2}));
    }
}

// For the tests of files that Python writes and reads.
CASE(copy_air) {
    Graph graph, copy;
    OK(graph.LoadFromFile("in.air"));
    for (GNode &node : graph.GetAllNodes()) {
        TensorDesc desc;
        for (int32_t port = 0; node.GetOutputDesc(port, desc) == GRAPH_SUCCESS; port++)
            OK(node.UpdateOutputDesc(port, desc));
    }
    OK(copy.CopyFrom(graph));
    OK(copy.SaveToFile(string("out.air")));
}

CASE(write_air) { OK(branching_graph().SaveToFile("a $(name) 'with' spaces.air")); }

CASE(damaged_air) {
    Graph graph = branching_graph(), target("kept");
    op::Const weight("weight");
    graph.AddNodeByOp(weight.set_attr_value(floats({1, 2})).SetAttr("rows", vector<Dims>{{1}}).SetAttr("f", Floats{1}));
    REFUSED("No such file", graph.SaveToFile("missing/g.air"));
    REFUSED("regular file", graph.SaveToFile("."));
    REFUSED("null", graph.SaveToFile(nullptr));
    REFUSED("null", graph.SaveToFile(string("g\0.air", 6)));
    REFUSED("not valid", target.SaveToFile("g.air"));
    REFUSED("No such file", target.LoadFromFile("g.air"));
    REFUSED("is empty", target.LoadFromMem(GraphBuffer()));
    REFUSED("null", target.LoadFromMem(nullptr, 4));
    GraphBuffer buffer;
    OK(graph.SaveToMem(buffer));
    REFUSED("cut short", target.LoadFromMem(buffer.GetData(), buffer.GetSize() - 1));
    CHECK(target.GetName() == "kept" && !target.IsValid());

    std::mt19937 random(1);
    int refused = 0;
    for (int round = 0; round < 300; round++) {
        vector<uint8_t> bytes(buffer.GetData(), buffer.GetData() + buffer.GetSize());
        for (int i = 0; i <= round % 3; i++)
            bytes[random() % bytes.size()] = static_cast<uint8_t>(random() % (round % 2 ? 256 : 8));
        GraphBuffer again;
        if (target.LoadFromMem(bytes.data(), bytes.size()) != GRAPH_SUCCESS)
            refused++;
        else
            CHECK(!target.SaveToMem(again) && !target.LoadFromMem(again));
    }
    CHECK(refused > 20 && refused < 280);
}

CASE(dumps_and_inference) {
    const op::Data x = data("x", {-1, 6});
    const op::Const shape = op::Const("shape").set_attr_value(tensor_of(Dims{-1, 2, 3}, {3}, DT_INT64));
    op::Reshape reshape = op::Reshape("reshape").set_input_x(x).set_input_shape(shape);
    op::Cast cast = op::Cast("cast").set_input_x(reshape).set_attr_dst_type(DT_INT8);
    OK(reshape.InferShapeAndType());
    OK(cast.InferShapeAndType());
    CHECK(dims_of(cast.get_output_desc_y()) == Dims{-1, 2, 3} && cast.get_output_desc_y().GetDataType() == DT_INT8);
    op::MatMul product("product");
    OK(product.update_input_desc_x1(TensorDesc(Shape({2, 3}))) |
       product.update_input_desc_x2(TensorDesc(Shape({4, 3}))));
    REFUSED("node 'product'", product.InferShapeAndType());
    CHECK(!product.set_attr_transpose_x2(true).InferShapeAndType() &&
          dims_of(product.get_output_desc_y()) == Dims{2, 4});

    Graph graph("g");
    graph.SetInputs({x}).SetOutputs({cast});
    std::ostringstream readable, onnx;
    OK(graph.Dump(Graph::DumpFormat::kReadable, readable) | graph.Dump(Graph::DumpFormat::kOnnx, onnx));
    CHECK(readable.str().find("Node[type=Cast] (inputs = (x=%reshape)") != string::npos);
    CHECK(onnx.str().find("op_type: \"ge:Reshape\"") != string::npos);
    REFUSED("DumpFormat", graph.Dump(static_cast<Graph::DumpFormat>(9), onnx));
    REFUSED("suffix", graph.DumpToFile(Graph::DumpFormat::kTxt, "../up"));
    OK(graph.DumpToFile(Graph::DumpFormat::kTxt, "mine"));
    std::ifstream file("ge_proto_00000000_graph_0_mine.txt");
    CHECK(string(std::istreambuf_iterator<char>(file), {}).find("type: \"Reshape\"") != string::npos);
}

CASE(variables) {
    const TensorDesc pair_desc(Shape({2}));
    op::Variable total("total"), limit("npu_runconfig/iterations_per_loop");
    OK(total.update_output_desc_y(pair_desc));
    limit.set_attr_value(tensor_of(Dims{3}, {}, DT_INT64));
    const op::Data step = data("step", {2});
    const op::AssignAdd add = op::AssignAdd("add").set_input_ref(total).set_input_value(step);
    Graph once("once"), thrice("thrice");
    once.SetInputs({step}).SetOutputs({}).SetTargets({add});
    thrice.SetInputs({step, limit}).SetNeedIteration(true); // with no outputs named, the ends of the graph are

    OK(GEInitialize(map<string, string>{{"ge.graphRunMode", "1"}}));
    for (int round = 0; round < 2; round++) { // the second session gets the first one's helper, and none of its state
        Session session(Options{});
        vector<Tensor> values;
        OK(session.AddGraph(1, once) | session.AddGraph(2, thrice));
        REFUSED("variable 'total'", session.GetVariables({"total"}, values));
        CHECK(run(session, 1, {floats({1, 2})}).empty() && run(session, 1, {floats({1, 2})}).empty());
        CHECK(!session.GetVariables(vector<string>{"total"}, values) && values_of(values.at(0)) == Floats{2, 4});
        CHECK(run(session, 2, {floats({10, 0})}).size() == 2);
        CHECK(!session.GetVariables(vector<AscendString>(), values) && values_of(values.back()) == Floats{32, 4});
    }
    OK(GEFinalize());
}
