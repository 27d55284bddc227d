// The keys of options. docs/from-ge.md says what each does here.
#ifndef GE_GE_API_TYPES_H
#define GE_GE_API_TYPES_H

#include <functional>

#include "../graph/tensor.h"

namespace ge {
using RunAsyncCallback = std::function<void(Status, std::vector<Tensor> &)>;

constexpr const char *OPTION_EXEC_DEVICE_ID = "ge.exec.deviceId";
constexpr const char *OPTION_GRAPH_RUN_MODE = "ge.graphRunMode";

namespace ir_option {
constexpr const char *INPUT_FORMAT = "input_format";
constexpr const char *INPUT_SHAPE = "input_shape";
constexpr const char *INPUT_SHAPE_RANGE = "input_shape_range";
constexpr const char *DYNAMIC_BATCH_SIZE = "ge.dynamicBatchSize";
constexpr const char *DYNAMIC_IMAGE_SIZE = "ge.dynamicImageSize";
constexpr const char *DYNAMIC_DIMS = "ge.dynamicDims";
constexpr const char *OUT_NODES = "ge.outputNodeName";
constexpr const char *OUTPUT_TYPE = "ge.outputDatatype";
constexpr const char *INPUT_FP16_NODES = "ge.INPUT_NODES_SET_FP16";
constexpr const char *INSERT_OP_FILE = "ge.insertOpFile";
constexpr const char *PRECISION_MODE = "ge.exec.precision_mode";
constexpr const char *PRECISION_MODE_V2 = "ge.exec.precision_mode_v2";
constexpr const char *MODIFY_MIXLIST = "ge.exec.modify_mixlist";
constexpr const char *SOC_VERSION = "ge.socVersion";
constexpr const char *CORE_TYPE = "ge.engineType";
constexpr const char *AICORE_NUM = "ge.aicoreNum";
constexpr const char *BUFFER_OPTIMIZE = "ge.bufferOptimize";
constexpr const char *OP_SELECT_IMPL_MODE = "ge.opSelectImplmode";
constexpr const char *LOG_LEVEL = "log";
constexpr const char *OUTPUT = "output";
constexpr const char *EXEC_DISABLE_REUSED_MEMORY = "ge.exec.disableReuseMemory";
constexpr const char *ENABLE_SINGLE_STREAM = "ge.enableSingleStream";
constexpr const char *FUSION_SWITCH_FILE = "ge.fusionSwitchFile";
constexpr const char *OPTIMIZATION_SWITCH = "ge.optimizationSwitch";
constexpr const char *EXTERNAL_WEIGHT = "ge.externalWeight";
constexpr const char *DETERMINISTIC = "ge.deterministic";
constexpr const char *OO_LEVEL = "ge.oo.level";
constexpr const char *OO_CONSTANT_FOLDING = "ge.oo.constantFolding";
constexpr const char *OO_DEAD_CODE_ELIMINATION = "ge.oo.deadCodeElimination";
} // namespace ir_option

// Why this thread's last failed call failed, whether that was on a graph, a builder, a parser or a session.
inline std::string GEGetErrorMsg() { return GeLastError(); }
inline AscendString GEGetErrorMsgV2() { return GeLastError(); }
} // namespace ge

#endif
