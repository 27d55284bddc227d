"""Targets of one's own: a known instruction set, shaped for a particular processor."""

from __future__ import annotations

from dataclasses import replace

from gecore.backends.cpu import target
from gecore.errors import GeError

__all__ = ["register_target"]


def register_target(
    name: str,
    *,
    like: str,
    cpu: str | None = None,
    vector_bytes: int | None = None,
    l1_bytes: int | None = None,
    l2_bytes: int | None = None,
) -> None:
    """From now on, `ge.compile` takes this name as a target. It may be registered again, with other values.

    Args:
        like: the target whose instructions it has, such as "x86-64-v4", and whose values stand for those not given.
        cpu: LLVM's name of the processor to schedule for.
        vector_bytes: the width of its vectors, which may be less than the instruction set allows.
        l1_bytes, l2_bytes: one core's data caches, by which products are cut into blocks.
    """
    base = target.resolve_target(like)
    widths = [width for width in (16, 32, 64) if width <= base.vector_bytes]
    if vector_bytes is not None and (vector_bytes not in widths or (vector_bytes != widths[-1] and base.extensions)):
        raise GeError(f"vector_bytes of {like} must be one of {widths[-1:] if base.extensions else widths}")
    for option, size in (("l1_bytes", l1_bytes), ("l2_bytes", l2_bytes)):
        if size is not None and not (isinstance(size, int) and 1 << 10 <= size <= 1 << 30):
            raise GeError(f"{option} must be a whole number from 1 KiB to 1 GiB, not {size!r}")
    for option, word in (("name", name), ("cpu", cpu or base.cpu)):
        if not isinstance(word, str) or not word.replace("-", "").replace("_", "").replace(".", "").isalnum():
            raise GeError(f"{option} must be made of letters, digits and - _ . alone, unlike {word!r}")
    target.add_target(
        replace(
            base,
            name=name,
            cpu=cpu or base.cpu,
            vector_bytes=vector_bytes or base.vector_bytes,
            l1_bytes=l1_bytes or base.l1_bytes,
            l2_bytes=l2_bytes or base.l2_bytes,
        )
    )
