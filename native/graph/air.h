// The .air file: one protobuf ModelDef.
#pragma once

#include "model.h"
#include "wire.h"

namespace ge::core {
// Given a constant's bytes, this may put them elsewhere, and says so with the attributes that it returns for the node.
using WeightSink = std::function<Attributes(const Buffer &)>;

Encoder encode_air(const GraphBody &graph, const WeightSink &sink = nullptr);
// Weights that no single message can hold go into files beside it.
void save_air(const GraphBody &graph, const std::string &path);

// Given a constant without bytes, this may fetch them, and then takes the attributes that say where from off the node.
using WeightSource = std::function<std::optional<Buffer>(Node &)>;

// Tensors share the memory of `encoded`. `label` names it in messages.
GraphRef decode_air(const Buffer &encoded, const std::string &label, const WeightSource &source = nullptr);
GraphRef load_air(const std::string &path);

// The parts of a file. `whole` is the buffer that the message lies in.
Encoder encode_descriptor(const Descriptor &descriptor);
void encode_attributes(Encoder &message, uint32_t field, const Attributes &attrs);
Descriptor decode_descriptor(std::string_view message, const Buffer &whole, int depth = 0);
void decode_attribute_entry(std::string_view entry, const Buffer &whole, Attributes &attrs, int depth = 0);

// The numbers of the fields.
namespace model_def {
enum : uint32_t { kName = 1, kGraph = 7 };
}
namespace graph_def {
enum : uint32_t { kName = 1, kInput = 4, kOutput = 5, kOp = 6, kAttr = 11 };
}
namespace op_def {
enum : uint32_t { kName = 1, kType = 2, kInput = 5, kAttr = 10, kInputDesc = 33, kOutputDesc = 34, kSubgraph = 35 };
}
} // namespace ge::core
