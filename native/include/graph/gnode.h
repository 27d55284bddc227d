// GNode, which cannot do without Graph.
#include "graph.h"
