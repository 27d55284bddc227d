"""What the planner is told: about the device, and by the user."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from gecore.ir.dtypes import DType
from gecore.planning.transforms import Transforms

# With no more rows than this, a product waits for its weights rather than for its arithmetic.
FEW_ROWS = 16


@dataclass(frozen=True)
class Machine:
    """A device as the cost model sees it. Times are in cycles of one of its workers."""

    multiply_adds: int  # in a cycle
    elements: int  # that one element-wise step takes in a cycle
    weight_bytes: int  # that arrive in a cycle
    cache_bytes: int  # that one worker has to itself
    split_cycles: int  # to spread one kernel over the workers, and to wait for them
    event_cycles: int  # for one stream to notice another's event, and to fetch what it wrote
    wide_cycles: int  # a kernel with this much work keeps all workers busy by itself
    left_byte: DType | None = None  # the bytes that it can multiply by signed ones, if it has an instruction for that
    bytes_saturate: bool = False  # then two neighbouring weights that add up to more than a byte cost extra
    bytes_take_tiles: bool = False  # AMX multiplies them, which a tandem cannot use
    bfloat16_speed: int = 0  # of its products of bfloat16 over those of float32, if it has an instruction for them
    forms_tandems: bool = False  # its back end has kernels for them
    windows_mix_channels: bool = False  # its window kernels take convolutions with small groups
    joins_launches: bool = False  # it can start independent kernels at the cost of one


@dataclass(frozen=True)
class PlanOptions:
    """Only `fusion`, `winograd` and `bfloat16` can change a result, by rounding it differently."""

    machine: Machine
    reuse_memory: bool = True
    streams: int | None = None  # at most; None lets the cost model choose
    stream_labels: Mapping[str, str] = field(default_factory=dict)  # nodes with one label share a stream
    state: Mapping[str, str] = field(default_factory=dict)  # each output that is fed back, with its input
    fusion: bool = True
    winograd: bool = True
    bfloat16: bool = False  # products of float32 round their operands to it, where that is faster
    # For gears, which share their weights: what the first of them chose for each convolution.
    gear_transforms: dict[Hashable, Transforms | None] | None = None
    poison: bool = False  # overwrite each buffer when it dies, so that a stale read shows
