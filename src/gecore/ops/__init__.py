"""Operators by family, the primitives and the reference interpreter. Importing this declares them all."""

from gecore.ops import primitives

__all__ = ["primitives"]
