"""Static AIPP: image preprocessing that a file describes, and that becomes part of the model."""

from gecore.frontends.aipp.config import Aipp, parse_aipp
from gecore.frontends.aipp.fusion import fuse_aipp

__all__ = ["Aipp", "fuse_aipp", "parse_aipp"]
