// Another name for ge_error_codes.h.
#include "ge_error_codes.h"
