"""TorchAir's control over streams."""

from __future__ import annotations

from contextlib import AbstractContextManager

import torch.fx.traceback

from gecore.frontends.torch import STREAM_ANNOTATION

__all__ = ["npu_stream_switch", "npu_wait_tensor"]


def npu_stream_switch(
    stream_tag: str, stream_priority: int = 0, enable_inner_parallel: bool = True
) -> AbstractContextManager[None]:
    """The operators inside go to the stream of this name. The other two arguments have no effect."""
    return torch.fx.traceback.annotate({STREAM_ANNOTATION: str(stream_tag)})  # type: ignore[no-any-return]


def npu_wait_tensor(self: torch.Tensor, dependency: torch.Tensor) -> torch.Tensor:
    """Gives `self`. The planner orders all that needs an order, so there is nothing to wait for."""
    return self
