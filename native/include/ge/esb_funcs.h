/* The builder, in C. It infers and checks no types: that happens when the graph is compiled.
 *
 * A function that fails returns a status other than 0, or NULL, and leaves a message for GeLastError. A builder owns
 * its holders. In C++, pointers to EsCGraph, EsCNode and EsCTensor may be cast to ge::Graph, ge::GNode and ge::Tensor.
 */
#ifndef GE_ESB_FUNCS_H
#define GE_ESB_FUNCS_H

#include "../graph/c_abi.h"
#include "graph/c_types.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct EsCGraphBuilder EsCGraphBuilder;
typedef struct EsCTensorHolder EsCTensorHolder;
typedef struct EsCGraph EsCGraph;
typedef struct EsCNode EsCNode;
typedef struct EsCTensor EsCTensor;

/* A NULL name is "graph". */
GE_API EsCGraphBuilder *EsCreateGraphBuilder(const char *name);
GE_API void EsDestroyGraphBuilder(EsCGraphBuilder *builder);

/* The node input_<index>, a float scalar until it is told otherwise. */
GE_API EsCTensorHolder *EsCreateGraphInput(EsCGraphBuilder *builder, int64_t index);
GE_API EsCTensorHolder *EsCreateInput(EsCGraphBuilder *builder, int64_t index);
/* The name and the type may be NULL. The type is Data, RefData, AippData or AnyData. */
GE_API EsCTensorHolder *EsCreateGraphInputWithDetails(EsCGraphBuilder *builder, int64_t index, const char *name,
                                                      const char *type, C_DataType data_type, C_Format format,
                                                      const int64_t *dims, int64_t dim_num);
GE_API EsCTensorHolder *EsCreateVariable(EsCGraphBuilder *builder, int32_t index, const char *name);

/* Constants, with copies of the data. */
GE_API EsCTensorHolder *EsCreateConstV2(EsCGraphBuilder *builder, const void *data, const int64_t *dims,
                                        int64_t dim_num, C_DataType data_type, C_Format format);
GE_API EsCTensorHolder *EsCreateConstInt64(EsCGraphBuilder *builder, const int64_t *data, const int64_t *dims,
                                           int64_t dim_num);
GE_API EsCTensorHolder *EsCreateVectorInt64(EsCGraphBuilder *builder, const int64_t *data, int64_t count);
GE_API EsCTensorHolder *EsCreateScalarInt64(EsCGraphBuilder *builder, int64_t value);
GE_API EsCTensorHolder *EsCreateConstInt32(EsCGraphBuilder *builder, const int32_t *data, const int64_t *dims,
                                           int64_t dim_num);
GE_API EsCTensorHolder *EsCreateVectorInt32(EsCGraphBuilder *builder, const int32_t *data, int64_t count);
GE_API EsCTensorHolder *EsCreateScalarInt32(EsCGraphBuilder *builder, int32_t value);
GE_API EsCTensorHolder *EsCreateConstUInt64(EsCGraphBuilder *builder, const uint64_t *data, const int64_t *dims,
                                            int64_t dim_num);
GE_API EsCTensorHolder *EsCreateVectorUInt64(EsCGraphBuilder *builder, const uint64_t *data, int64_t count);
GE_API EsCTensorHolder *EsCreateScalarUInt64(EsCGraphBuilder *builder, uint64_t value);
GE_API EsCTensorHolder *EsCreateConstUInt32(EsCGraphBuilder *builder, const uint32_t *data, const int64_t *dims,
                                            int64_t dim_num);
GE_API EsCTensorHolder *EsCreateVectorUInt32(EsCGraphBuilder *builder, const uint32_t *data, int64_t count);
GE_API EsCTensorHolder *EsCreateScalarUInt32(EsCGraphBuilder *builder, uint32_t value);
GE_API EsCTensorHolder *EsCreateConstFloat(EsCGraphBuilder *builder, const float *data, const int64_t *dims,
                                           int64_t dim_num);
GE_API EsCTensorHolder *EsCreateVectorFloat(EsCGraphBuilder *builder, const float *data, int64_t count);
GE_API EsCTensorHolder *EsCreateScalarFloat(EsCGraphBuilder *builder, float value);

/* These describe the output, and set its origin format and shape too. */
GE_API uint32_t EsSetDataType(EsCTensorHolder *tensor, C_DataType data_type);
GE_API uint32_t EsSetFormat(EsCTensorHolder *tensor, C_Format format);
GE_API uint32_t EsSetShape(EsCTensorHolder *tensor, const int64_t *dims, int64_t dim_num);
/* For each axis a number, a name, or an expression such as "2 * n + 1". They decide the rank, and a name stands for the
 * same size wherever it occurs. */
GE_API uint32_t EsSetOriginSymbolShape(EsCTensorHolder *tensor, const char *const *shape, int64_t dim_num);

GE_API uint32_t EsSetInt64AttrForGraph(EsCGraphBuilder *builder, const char *name, int64_t value);
GE_API uint32_t EsSetStringAttrForGraph(EsCGraphBuilder *builder, const char *name, const char *value);
GE_API uint32_t EsSetBoolAttrForGraph(EsCGraphBuilder *builder, const char *name, bool value);
GE_API uint32_t EsSetInt64AttrForTensor(EsCTensorHolder *tensor, const char *name, int64_t value);
GE_API uint32_t EsSetStringAttrForTensor(EsCTensorHolder *tensor, const char *name, const char *value);
GE_API uint32_t EsSetBoolAttrForTensor(EsCTensorHolder *tensor, const char *name, bool value);
GE_API uint32_t EsSetInt64AttrForNode(EsCTensorHolder *tensor, const char *name, int64_t value);
GE_API uint32_t EsSetStringAttrForNode(EsCTensorHolder *tensor, const char *name, const char *value);
GE_API uint32_t EsSetBoolAttrForNode(EsCTensorHolder *tensor, const char *name, bool value);

/* The node of `tensor` runs after those of `sources`. */
GE_API uint32_t EsAddControlEdge(EsCTensorHolder *tensor, EsCTensorHolder *const *sources, int64_t count);
/* Both are borrowed. */
GE_API EsCGraphBuilder *EsGetOwnerBuilder(EsCTensorHolder *tensor);
GE_API EsCNode *EsGetProducer(EsCTensorHolder *tensor);

/* A tensor for an attribute. The operator's function consumes it, even if it fails. The file holds raw bytes. */
GE_API EsCTensor *EsCreateEsCTensor(const void *data, const int64_t *dims, int64_t dim_num, C_DataType data_type,
                                    C_Format format);
GE_API EsCTensor *EsCreateEsCTensorFromFile(const char *path, const int64_t *dims, int64_t dim_num,
                                            C_DataType data_type, C_Format format);

GE_API uint32_t EsSetGraphOutput(EsCTensorHolder *tensor, int64_t index);
/* Works once. The indexes of inputs and of outputs must run from 0 without gaps. The caller owns the graph. */
GE_API EsCGraph *EsBuildGraphAndReset(EsCGraphBuilder *builder);

/* The rest is not in GE. */

GE_API void EsDestroyGraph(EsCGraph *graph);
GE_API void EsDestroyEsCTensor(EsCTensor *tensor);
/* Borrowed, for the functions of graph/c_abi.h, such as GeGraphSaveFile and GeBuildModel. */
GE_API GeGraph *EsGetGraphHandle(EsCGraph *graph);
GE_API int32_t EsGetProducerOutIndex(const EsCTensorHolder *tensor);
/* Lets a constant take the element type of the tensor beside it, as a number in a program does. */
GE_API uint32_t EsSetWeaklyTyped(EsCTensorHolder *constant);

/* An argument of an operator: `count` items, and for a list of lists the length of each. */
typedef struct {
    const void *items;
    int64_t count;
    const int64_t *lengths;
} EsArgument;

/* What each generated function calls, with its arguments in order. It gives the node's outputs, which the builder owns.
 */
GE_API EsCTensorHolder **EsCallOperator(const char *type, EsCGraphBuilder *builder, const EsArgument *arguments,
                                        size_t count);

#ifdef __cplusplus
}
#endif

#endif
