/* A loaded model, as the parts of the runtime see it. */
#pragma once

#include "cuda_code.h"
#include "ge_abi.h"
#include "ge_runtime.h"
#include "memory.h"
#include "om_file.h"
#include "outputs.h"
#include "state.h"

static const ge_run_options GE_DEFAULT_OPTIONS = {0};

struct ge_model {
    ge_file file;
    ge_description description;
    int64_t fault_count;
    const char **faults;
    const uint8_t *weights;
    ge_entry entry;   /* NULL if this machine cannot run the model... */
    ge_error refusal; /* ...for this reason */
    ge_cuda_code cuda;
    int threads;
    ge_lease_list contexts; /* as many as have ever run at once */
    ge_state state;
    ge_output_cache *output_cache;
    atomic_bool has_run;
    _Atomic int64_t last_memory[3];
};
