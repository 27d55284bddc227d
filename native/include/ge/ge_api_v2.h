// The newer names for initialising. There is no GeSession, which runs on gert::Tensor: use Session.
#ifndef GE_GE_API_V2_H
#define GE_GE_API_V2_H

#include "ge_api.h"

namespace ge {
inline Status GEInitializeV2(const detail::Options &options) { return GEInitialize(options); }
inline Status GEFinalizeV2() { return GEFinalize(); }
} // namespace ge

#endif
