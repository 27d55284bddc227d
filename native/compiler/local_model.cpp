#include "local_model.h"

#include <algorithm>

namespace ge::core {
std::shared_ptr<LocalModel> LocalModel::open(const Buffer &file, const std::vector<TensorData> &outputs) {
    auto local = std::make_shared<LocalModel>();
    ge_model *model = nullptr;
    ge_error error;
    if (ge_model_open_bytes(file.data.get(), file.size, "the model", 0, &model, &error) != GE_OK) return nullptr;
    local->model_.reset(model);
    if (ge_model_check_runnable(model, &error) != GE_OK || ge_model_check_self_contained(model, &error) != GE_OK)
        return nullptr;
    for (const TensorData &output : outputs) local->formats_.push_back(output.descriptor.format);
    return local;
}

std::vector<TensorData> LocalModel::run(const std::vector<TensorData> &inputs) const {
    const ge_description &about = *ge_model_description(model_.get());
    std::vector<ge_tensor> fed(static_cast<size_t>(about.input_count)), made(static_cast<size_t>(about.output_count));
    std::vector<Buffer> aligned;
    for (size_t place = 0, next = 0; place < fed.size(); place++) {
        if (about.inputs[place].optional) continue;
        const auto &[descriptor, data] = inputs.at(next++);
        ge_tensor &tensor = fed[place];
        tensor.data = data.size ? static_cast<void *>(data.data.get()) : &tensor; // null would leave the input out
        if (reinterpret_cast<uintptr_t>(data.data.get()) % static_cast<uintptr_t>(about.inputs[place].dtype->size))
            tensor.data = aligned.emplace_back(Buffer::copy_of(data.data.get(), data.size)).data.get();
        tensor.capacity = static_cast<int64_t>(data.size);
        tensor.dtype = descriptor.data_type;
        tensor.rank = static_cast<int64_t>(descriptor.shape.size()); // the model has taken this shape before
        std::copy(descriptor.shape.begin(), descriptor.shape.end(), tensor.shape);
    }
    std::vector<TensorData> outputs(made.size());
    ge_error error;
    if (ge_model_run(model_.get(), fed.data(), about.input_count, made.data(), about.output_count, nullptr, &error) !=
        GE_OK)
        fail(error.message);
    for (size_t i = 0; i < made.size(); i++) {
        outputs[i].data.data.reset(static_cast<uint8_t *>(made[i].data), ge_output_free);
        outputs[i].descriptor = describe(Dims(made[i].shape, made[i].shape + made[i].rank),
                                         static_cast<int32_t>(made[i].dtype), formats_.at(i));
        outputs[i].data.size = outputs[i].descriptor.bytes();
    }
    return outputs;
}
} // namespace ge::core
