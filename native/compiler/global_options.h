#pragma once

#include <mutex>

#include "helper.h"

namespace ge::core {
// The options from an Initialize, until the Finalize.
class GlobalOptions {
public:
    std::optional<OptionText> get() const {
        const std::lock_guard locked(lock_);
        return options_;
    }

    void initialize(GeOptions given) {
        OptionText options = option_text(given);
        if (!options.empty()) check_options(*borrow_helper(), {options});
        const std::lock_guard locked(lock_);
        options_ = std::move(options);
    }

    void finalize() {
        stop_idle_helper();
        const std::lock_guard locked(lock_);
        options_.reset();
    }

private:
    mutable std::mutex lock_;
    std::optional<OptionText> options_;
};

// Also fails for one whose inputs, outputs or targets are not what the program has asked for.
const GraphBody &compilable(const GeGraph *handle);
} // namespace ge::core
