// Status, SUCCESS and FAILED.
#include "../graph/ge_error_codes.h"
