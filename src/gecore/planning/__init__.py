"""From a graph of primitives to a plan: layouts, fusion, the order of work and the place of every tensor."""
