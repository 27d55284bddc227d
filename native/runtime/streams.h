/* The `run_streams` service, as ge_abi.h describes it. */
#pragma once

#include "ge_abi.h"

int64_t ge_run_streams(ge_call *, const ge_segment *segments, int64_t count, int64_t streams, int64_t *shared);
