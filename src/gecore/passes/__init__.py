"""The rewrite engine, its rules, and the hardware-independent clean-up that is made of them."""

from gecore.passes.debug import Attempt, DebugOptions
from gecore.passes.pipeline import optimise

__all__ = ["Attempt", "DebugOptions", "optimise"]
