#pragma once

#include "../graph/values.h"
#include "ge_runtime.h"

namespace ge::core {
// What a session has compiled, loaded into the program's own process, where a run copies no tensor.
class LocalModel {
public:
    // Null for a model that only the compiler's process can run. Outputs get the formats of these.
    static std::shared_ptr<LocalModel> open(const Buffer &file, const std::vector<TensorData> &outputs);

    std::vector<TensorData> run(const std::vector<TensorData> &inputs) const;

private:
    std::unique_ptr<ge_model, void (*)(ge_model *)> model_ = {nullptr, ge_model_close};
    std::vector<int32_t> formats_;
};
} // namespace ge::core
