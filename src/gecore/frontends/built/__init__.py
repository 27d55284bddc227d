"""Graphs as GE's programs build them: their operators' prototypes, editing them, and the step to a typed graph."""
