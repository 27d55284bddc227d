"""Symbolic dimensions, types, the graph, its verifier and its text form."""
