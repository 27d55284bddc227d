/* The builder in C99. It writes symbolic.air, which the test compiles and runs. */
#include <ge/esb_funcs.h>

#include "check.h"
#include "es_all_ops_c.h"

static void check_refusals(EsCGraphBuilder *builder, EsCTensorHolder *x) {
    const int64_t one = 1, negative = -3, huge[] = {INT64_MAX, 4};
    const char *hole[] = {"a", NULL};
    const float value = 0;
    REFUSED("builder is null", !EsCreateGraphInput(NULL, 0));
    REFUSED("negative", !EsCreateInput(builder, -1));
    REFUSED("already in use", !EsCreateInput(builder, 0));
    REFUSED("not 'Add'", !EsCreateGraphInputWithDetails(builder, 9, NULL, "Add", C_DT_FLOAT, C_FORMAT_ND, NULL, 0));
    REFUSED("already has a node", !EsCreateVariable(builder, 0, "input_0"));
    REFUSED("data is null", !EsCreateConstFloat(builder, NULL, &one, 1));
    REFUSED("cannot be -1", !EsCreateConstFloat(builder, &value, &one, -1));
    REFUSED("cannot have the shape", !EsCreateConstFloat(builder, &value, huge, 2));
    REFUSED("cannot have the shape", !EsCreateVectorFloat(builder, &value, -1));
    REFUSED("size -3", EsSetShape(x, &negative, 1));
    REFUSED("null", EsSetOriginSymbolShape(NULL, hole, 1));
    REFUSED("null", EsSetOriginSymbolShape(x, NULL, 1));
    REFUSED("null", EsSetOriginSymbolShape(x, hole, 2));
    REFUSED("cannot be -1", EsSetOriginSymbolShape(x, hole, -1));
    REFUSED("number 99", EsSetDataType(x, (C_DataType)99));
    REFUSED("number 99", EsSetFormat(x, (C_Format)99));
    REFUSED("null", EsSetStringAttrForNode(x, "name", NULL));
    REFUSED("null", EsAddControlEdge(x, NULL, 1));
    REFUSED("null", !EsGetOwnerBuilder(NULL) && !EsGetProducer(NULL));
    REFUSED("negative", EsSetGraphOutput(x, -1));
    REFUSED("has no output", EsSetGraphOutput(EsNoOp(builder), 0));
    REFUSED("it has 8 bytes, not 12",
            !EsCreateEsCTensorFromFile("two.bin", (int64_t[]){3}, 1, C_DT_FLOAT, C_FORMAT_ND));
    REFUSED("Const: the builder is null", !EsConst(NULL, EsCreateEsCTensor(&value, NULL, 0, C_DT_FLOAT, C_FORMAT_ND)));
    REFUSED("ConcatD: the length of 'x' cannot be -1", !EsConcatD(&x, -1, 0, 1));
    REFUSED("null", !EsSplitD(NULL, 2, 0, 2).y);
    EsDestroyGraphBuilder(NULL);
}

static void check_gaps(void) {
    EsCGraphBuilder *builder = EsCreateGraphBuilder(NULL);
    EsCTensorHolder *x = EsCreateGraphInput(builder, 1);
    REFUSED("input indexes", !EsBuildGraphAndReset(builder));
    CHECK(EsCreateGraphInput(builder, 0) && !EsSetGraphOutput(x, 1));
    REFUSED("already in use", EsSetGraphOutput(x, 1));
    REFUSED("output indexes", !EsBuildGraphAndReset(builder));
    OK(EsSetGraphOutput(x, 0));
    EsCGraph *graph = EsBuildGraphAndReset(builder);
    REFUSED("has been built", !EsBuildGraphAndReset(builder) && !EsAbs(x) && EsSetShape(x, NULL, 0));
    EsDestroyGraphBuilder(builder);
    CHECK(!strcmp(GeGraphName(EsGetGraphHandle(graph)), "graph"));
    EsDestroyGraph(graph);
}

#define ADD_CONSTANTS(Name, Element)                                                                           \
    EsSetGraphOutput(                                                                                          \
        EsConcatD((EsCTensorHolder *[]){EsCreateVector##Name(builder, (Element[]){1, 2}, 2),                   \
                                        EsMul(EsCreateConst##Name(builder, (Element[]){3}, (int64_t[]){1}, 1), \
                                              EsCreateScalar##Name(builder, 4))},                              \
                  2, 0, 2),                                                                                    \
        output++)

int main(void) {
    const float two[] = {10, 20};
    FILE *file = fopen("two.bin", "wb");
    CHECK(file && fwrite(two, sizeof two, 1, file) == 1 && !fclose(file));

    EsCGraphBuilder *builder = EsCreateGraphBuilder("symbolic");
    EsCTensorHolder *x = EsCreateInput(builder, 0), *y = EsCreateGraphInput(builder, 1);
    const char *shape[] = {"a", "2"};
    OK(EsSetOriginSymbolShape(x, NULL, 0) | EsSetOriginSymbolShape(y, shape, 2));
    OK(EsSetOriginSymbolShape(x, shape, 2) | EsSetDataType(x, C_DT_FLOAT) | EsSetFormat(x, C_FORMAT_ND));
    check_refusals(builder, x);
    check_gaps();

    int64_t output = 0;
    EsCTensorHolder *offset =
        EsConst(builder, EsCreateEsCTensorFromFile("two.bin", (int64_t[]){2}, 1, C_DT_FLOAT, C_FORMAT_ND));
    EsCTensorHolder *sum = EsAdd(EsAdd(x, y), offset);
    EsSplitDOutput columns = EsSplitD(sum, 2, 1, 2);
    CHECK(columns.y_num == 2 && EsGetOwnerBuilder(sum) == builder && EsGetProducer(sum));
    OK(EsSetGraphOutput(columns.y[1], output++) | EsAddControlEdge(offset, &x, 1));
    OK(ADD_CONSTANTS(Int64, int64_t));
    OK(ADD_CONSTANTS(Int32, int32_t));
    OK(ADD_CONSTANTS(UInt64, uint64_t));
    OK(ADD_CONSTANTS(UInt32, uint32_t));
    OK(ADD_CONSTANTS(Float, float));
    OK(EsSetInt64AttrForGraph(builder, "i", 1) | EsSetStringAttrForGraph(builder, "s", "g") |
       EsSetBoolAttrForGraph(builder, "b", true));
    OK(EsSetInt64AttrForNode(x, "i", 2) | EsSetStringAttrForNode(x, "s", "n") | EsSetBoolAttrForNode(x, "b", false));
    OK(EsSetInt64AttrForTensor(x, "i", 3) | EsSetStringAttrForTensor(x, "s", "t") |
       EsSetBoolAttrForTensor(x, "b", true));
    EsDestroyEsCTensor(EsCreateEsCTensor(two, NULL, 0, C_DT_FLOAT, C_FORMAT_ND));

    EsCGraph *graph = EsBuildGraphAndReset(builder);
    EsDestroyGraphBuilder(builder);
    OK(GeGraphSaveFile(EsGetGraphHandle(graph), "symbolic.air"));
    EsDestroyGraph(graph);
    return 0;
}
