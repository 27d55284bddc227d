/* The C functions under the C++ classes. The classes are inline, so no type of the C++ library crosses into a shared
 * object, and programs work with either setting of _GLIBCXX_USE_CXX11_ABI. C programs may call these too.
 *
 * A function that fails returns a status other than 0, or NULL, and leaves a message for GeLastError. Each handle that
 * a function returns is the caller's, to be given to GeRelease. */
#ifndef GE_GRAPH_C_ABI_H
#define GE_GRAPH_C_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GE_API __attribute__((visibility("default")))

typedef uint32_t GeStatus;
typedef struct GeBytes GeBytes;
typedef struct GeList GeList;
typedef struct GeDesc GeDesc;
typedef struct GeTensor GeTensor;
typedef struct GeAttr GeAttr;
typedef struct GeNode GeNode;
typedef struct GeGraph GeGraph;
typedef struct GeSessionState GeSessionState;

/* Why this thread's last failed call failed, or "". It is valid until the next failure. */
GE_API const char *GeLastError(void);
/* Sets that message, and returns the status for a failure. */
GE_API GeStatus GeFail(const char *message);
GE_API void GeRelease(void *handle);

GE_API uint8_t *GeBytesData(const GeBytes *bytes);
GE_API size_t GeBytesSize(const GeBytes *bytes);
GE_API size_t GeListSize(const GeList *list);
/* Hands an item over, once. */
GE_API void *GeListTake(GeList *list, size_t index);
/* In a list of the other ends of edges, the port at that end. */
GE_API int32_t GeListPort(const GeList *list, size_t index);

/* Descriptions never change. Beside these fields, one holds attributes and a symbolic shape. */
typedef struct {
    const char *name;
    const int64_t *shape, *origin_shape, *range; /* a range is the lowest and the highest size of each axis */
    size_t rank, origin_rank, range_rank;
    int32_t data_type, format, origin_format, placement;
    int64_t size, real_dim_count;
} GeDescFields;

/* All that is not among the fields comes from `rest`, which may be NULL. */
GE_API GeDesc *GeDescCreate(const GeDescFields *fields, const GeDesc *rest);
/* The pointers live as long as the description. */
GE_API GeStatus GeDescRead(const GeDesc *desc, GeDescFields *fields);

GE_API GeTensor *GeTensorCreate(void);
GE_API GeTensor *GeTensorClone(const GeTensor *tensor);
GE_API GeDesc *GeTensorGetDesc(const GeTensor *tensor);
GE_API GeStatus GeTensorSetDesc(GeTensor *tensor, const GeDesc *desc);
GE_API uint8_t *GeTensorData(const GeTensor *tensor);
GE_API size_t GeTensorSize(const GeTensor *tensor);
GE_API GeStatus GeTensorCopyData(GeTensor *tensor, const void *data, size_t size);
/* After a success, the last owner of the data calls `release`. */
GE_API GeStatus GeTensorAdoptData(GeTensor *tensor, uint8_t *data, size_t size, void (*release)(uint8_t *, void *),
                                  void *user);
GE_API GeBytes *GeTensorTakeData(GeTensor *tensor);
/* Whether the data has as many bytes as the description asks for. */
GE_API GeStatus GeTensorCheck(const GeTensor *tensor);

/* An attribute holds one item or a list. An item of GE_INT or GE_TYPE is an int64_t, and one of GE_INTS any number of
 * them; one of GE_TENSOR is a GeTensor pointer. */
typedef enum { GE_INT, GE_FLOAT, GE_BOOL, GE_STRING, GE_BYTES, GE_TYPE, GE_TENSOR, GE_INTS, GE_OPAQUE } GeAttrKind;

GE_API GeAttr *GeAttrCreate(GeAttrKind kind, bool is_list);
GE_API GeStatus GeAttrAppend(GeAttr *attr, const void *item, size_t bytes);
/* Fails if the attribute holds something else. */
GE_API GeStatus GeAttrCount(const GeAttr *attr, GeAttrKind kind, bool is_list, size_t *count);
GE_API const void *GeAttrItem(const GeAttr *attr, size_t index, size_t *bytes);
GE_API GeTensor *GeAttrTensor(const GeAttr *attr, size_t index);

typedef enum { GE_INPUT, GE_OUTPUT, GE_NODE_ITSELF } GeSide;
typedef struct {
    const char *name; /* NULL to go by the index */
    int64_t index;
} GePort;
/* As an index: the output of a node that has just one. */
#define GE_ONLY_PORT INT64_MIN

typedef enum {
    GE_PART_INPUT,
    GE_PART_OPTIONAL_INPUT,
    GE_PART_DYNAMIC_INPUT,
    GE_PART_OUTPUT,
    GE_PART_DYNAMIC_OUTPUT,
    GE_PART_GRAPH,
    GE_PART_DYNAMIC_GRAPH,
    GE_PART_ATTR
} GePart;

/* A NULL name is made up from the type. With `as_declared`, a known type brings its ports and default attributes. */
GE_API GeNode *GeNodeCreate(const char *name, const char *type, bool as_declared);
GE_API GeStatus GeNodeDeclare(GeNode *node, GePart part, const char *name, const GeAttr *fallback);
/* Makes the node's type known, with the node as its pattern. */
GE_API GeStatus GeRegisterType(const GeNode *node);
GE_API bool GeIsKnownType(const char *type);
GE_API GeList *GeKnownTypes(void);
GE_API const char *GeNodeName(const GeNode *node);
GE_API const char *GeNodeType(const GeNode *node);

/* Makes the ports `name`0, `name`1... at a place, or at the end if that is SIZE_MAX. GE_NODE_ITSELF makes subgraphs. */
GE_API GeStatus GeNodeAddDynamic(GeNode *node, GeSide side, const char *name, size_t count, size_t place);
GE_API int32_t GeNodeDynamicCount(const GeNode *node, GeSide side, const char *name);
/* Optional inputs count only once they are connected or described. */
GE_API size_t GeNodePortCount(const GeNode *node, GeSide side);
GE_API GeStatus GeNodeFindPort(const GeNode *node, GeSide side, GePort port, int32_t *index);
/* With `or_source`, an input that nobody has described has the description of the output that feeds it. */
GE_API GeDesc *GeNodeGetDesc(const GeNode *node, GeSide side, GePort port, bool or_source);
GE_API GeStatus GeNodeSetDesc(GeNode *node, GeSide side, GePort port, const GeDesc *desc);
GE_API bool GeNodeHasAttr(const GeNode *node, const char *name);
GE_API GeAttr *GeNodeGetAttr(const GeNode *node, GeSide side, GePort port, const char *name);
GE_API GeStatus GeNodeSetAttr(GeNode *node, GeSide side, GePort port, const char *name, const GeAttr *value);
GE_API GeStatus GeNodeSetInput(GeNode *node, GePort input, const GeNode *source, GePort output);
GE_API GeStatus GeNodeAddControlInput(GeNode *node, const GeNode *source);
/* The nodes at the other ends of a port's edges, or of the control edges on a side. */
GE_API GeList *GeNodeDataEdges(const GeNode *node, GeSide side, GePort port);
GE_API GeList *GeNodeControlEdges(const GeNode *node, GeSide side);
GE_API GeTensor *GeNodeConstInput(const GeNode *node, GePort input);
GE_API GeGraph *GeNodeSubgraph(const GeNode *node, size_t index);
GE_API GeList *GeNodeAllSubgraphs(const GeNode *node);
GE_API GeStatus GeNodeSetSubgraph(GeNode *node, const char *role, const GeGraph *subgraph);
/* `build` is called when the node enters a graph, and lends its result until `release`. That is called in any case. */
GE_API GeStatus GeNodeSetSubgraphBuilder(GeNode *node, const char *role, const GeGraph *(*build)(void *),
                                         void (*release)(void *), void *user);

GE_API GeGraph *GeGraphCreate(const char *name);
GE_API const char *GeGraphName(const GeGraph *graph);
GE_API bool GeGraphIsValid(const GeGraph *graph);
GE_API GeStatus GeGraphSetValid(GeGraph *graph);
GE_API GeStatus GeGraphCopyFrom(GeGraph *graph, const GeGraph *source);
GE_API GeAttr *GeGraphGetAttr(const GeGraph *graph, const char *name);
GE_API GeStatus GeGraphSetAttr(GeGraph *graph, const char *name, const GeAttr *value);
GE_API GeStatus GeGraphSetNeedIteration(GeGraph *graph, bool need_iteration);
GE_API GeStatus GeGraphSetInputs(GeGraph *graph, const GeNode *const *inputs, size_t count);
/* After one of these two has failed, the graph does not compile until it has succeeded. */
GE_API GeStatus GeGraphSetOutputs(GeGraph *graph, const GeNode *const *nodes, const GePort *ports, size_t count);
GE_API GeStatus GeGraphSetTargets(GeGraph *graph, const GeNode *const *targets, size_t count);
GE_API GeStatus GeGraphAddOp(GeGraph *graph, const GeNode *node);
/* The operators from GeGraphAddOp, in the order of their names. */
GE_API GeList *GeGraphOps(const GeGraph *graph);
GE_API GeNode *GeGraphFindOp(const GeGraph *graph, const char *name);
GE_API GeNode *GeGraphAddNode(GeGraph *graph, const GeNode *node);
GE_API GeStatus GeGraphRemoveNode(GeGraph *graph, const GeNode *node, bool in_subgraphs);
GE_API GeList *GeGraphNodes(const GeGraph *graph, bool in_subgraphs);
GE_API GeNode *GeGraphFindNode(const GeGraph *graph, const char *name);
/* The ports -1 and -1 mean a control edge. */
GE_API GeStatus GeGraphAddEdge(GeGraph *graph, const GeNode *source, int32_t output, const GeNode *reader,
                               int32_t input);
GE_API GeStatus GeGraphRemoveEdge(GeGraph *graph, const GeNode *source, int32_t output, const GeNode *reader,
                                  int32_t input);
GE_API GeList *GeGraphSubgraphs(const GeGraph *graph);
GE_API GeGraph *GeGraphFindSubgraph(const GeGraph *graph, const char *name);
GE_API GeStatus GeGraphAddSubgraph(GeGraph *graph, const GeGraph *subgraph);
GE_API GeStatus GeGraphRemoveSubgraph(GeGraph *graph, const char *name);
GE_API GeStatus GeGraphSaveFile(const GeGraph *graph, const char *path);
GE_API GeStatus GeGraphLoadFile(GeGraph *graph, const char *path);
GE_API GeBytes *GeGraphSaveBytes(const GeGraph *graph);
GE_API GeStatus GeGraphLoadBytes(GeGraph *graph, const void *data, size_t size);

/* All that follows asks the compiler, which runs in a Python process of its own. */

typedef struct {
    const char *const *strings; /* a key, its value, the next key... */
    size_t count;               /* of keys */
} GeOptions;

GE_API GeStatus GeNodeInfer(GeNode *node);
GE_API GeBytes *GeGraphDump(const GeGraph *graph, int32_t format);
GE_API GeStatus GeGraphDumpToFile(const GeGraph *graph, int32_t format, const char *suffix);

/* The numbers are atc's. */
typedef enum { GE_TENSORFLOW = 3, GE_ONNX = 5 } GeFramework;
GE_API GeStatus GeParseFile(GeFramework framework, const char *path, GeOptions options, GeGraph *graph);
GE_API GeStatus GeParseBytes(GeFramework framework, const void *data, size_t size, GeOptions options, GeGraph *graph);

GE_API GeStatus GeBuildInitialize(GeOptions options);
GE_API void GeBuildFinalize(void);
GE_API GeBytes *GeBuildModel(const GeGraph *graph, GeOptions options);
/* Appends .om to the path. */
GE_API GeStatus GeSaveModel(const char *path, const void *data, size_t size);

GE_API GeStatus GeInitialize(GeOptions options);
GE_API GeStatus GeFinalize(void);
/* If the options are wrong, each later call says so. Releasing a session waits for its queued runs. */
GE_API GeSessionState *GeSessionCreate(GeOptions options);
GE_API uint64_t GeSessionId(const GeSessionState *session);
GE_API GeStatus GeSessionAddGraph(GeSessionState *session, uint32_t id, const GeGraph *graph, GeOptions options,
                                  bool copy);
GE_API GeStatus GeSessionRemoveGraph(GeSessionState *session, uint32_t id);
GE_API bool GeSessionHasGraph(GeSessionState *session, uint32_t id);
/* For the shapes that the graph declares. */
GE_API GeStatus GeSessionCompile(GeSessionState *session, uint32_t id);
/* For the shapes and types of these inputs, which need no data. */
GE_API GeStatus GeSessionBuild(GeSessionState *session, uint32_t id, const GeTensor *const *inputs, size_t count);
GE_API GeList *GeSessionRun(GeSessionState *session, uint32_t id, const GeTensor *const *inputs, size_t count);
/* After the stream's earlier work. Each of `outputs` that has memory is filled; the others get the device's memory. */
GE_API GeList *GeSessionRunOnStream(GeSessionState *session, uint32_t id, void *stream, const GeTensor *const *inputs,
                                    size_t count, const GeTensor *const *outputs, size_t output_count);
/* After a success, `done` gets the outputs, or NULL, on the session's own thread. Runs keep their order. */
GE_API GeStatus GeSessionRunLater(GeSessionState *session, uint32_t id, const GeTensor *const *inputs, size_t count,
                                  void (*done)(GeList *, void *), void *user);
GE_API GeList *GeSessionVariables(GeSessionState *session, const char *const *names, size_t count);

#ifdef __cplusplus
}
#endif

#endif
