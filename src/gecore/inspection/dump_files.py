"""Where dumps go, and what they are named."""

from __future__ import annotations

import functools
import itertools
import os
from collections import defaultdict
from pathlib import Path

from gecore.errors import GeError
from gecore.runtime.files import replace_atomically

_DEVICE = 0
_counters: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)


@functools.cache
def _folder() -> Path:
    """Chosen once, at the first dump."""
    for variable, inside in (
        ("NPU_COLLECT_PATH", f"extra-info/graph/{os.getpid()}_{_DEVICE}"),
        ("DUMP_GRAPH_PATH", f"pid_{os.getpid()}_deviceid_{_DEVICE}"),
        ("ASCEND_WORK_PATH", ""),
    ):
        if base := os.environ.get(variable):
            return Path(base, inside)
    return Path()


def write_dump(text: str, kind: str, graph_id: int, suffix: str) -> None:
    if "/" in suffix or "\0" in suffix:
        raise GeError(f"the suffix {suffix!r} cannot be part of a file's name")
    name = f"ge_{kind}_{next(_counters[kind]):08}_graph_{graph_id}_{suffix}.{'pbtxt' if kind == 'onnx' else 'txt'}"
    try:
        _folder().mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GeError(f"cannot make the folder for dumps, {_folder()}: {error.strerror}") from None
    with replace_atomically(_folder() / name) as file:
        file.write(text.encode(errors="surrogateescape"))
