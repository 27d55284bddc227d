"""Shape inference, and a question about hardware."""

from ge.utils.ge_utils import GeUtils

__all__ = ["GeUtils"]
