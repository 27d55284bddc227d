"""A process that compiles kernels with Triton: one request in each line of its input, one answer in each of its output.

It is run as a script, and imports nothing of ours.
"""

from __future__ import annotations

import base64
import json
import linecache
import os
import sys
import types
from typing import Any


def define(name: str, text: str) -> Any:
    """The kernel that a text defines. Triton asks `inspect` for the source of a function."""
    module, path = types.ModuleType(name), f"<{name}>"
    linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
    exec(compile(text, path, "exec"), module.__dict__)
    return getattr(module, name)


def compile_kernel(request: dict[str, Any]) -> dict[str, Any]:
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    parameters = request["parameters"]
    source = ASTSource(
        define(request["name"], request["text"]),
        {name: kind for name, kind, _ in parameters},
        attrs={(place,): [["tt.divisibility", divisor]] for place, (_, _, divisor) in enumerate(parameters)},
    )
    options = {
        "num_warps": request["warps"],
        "num_stages": request["stages"],
        "enable_fp_fusion": False,  # a product and a sum share one rounding only where the kernel asks for that
        "enable_reflect_ftz": False,  # libdevice keeps subnormal numbers
        "sanitize_overflow": False,
    }
    kernel = triton.compile(source, target=GPUTarget("cuda", request["capability"], 32), options=options)
    facts = kernel.metadata
    if facts.global_scratch_size or facts.profile_scratch_size or facts.num_ctas != 1:
        raise RuntimeError("the kernel needs a kind of launch that the runtime does not make")
    cubin = base64.b64encode(kernel.kernel).decode()
    return {"cubin": cubin, "threads": 32 * facts.num_warps, "shared_bytes": facts.shared}


def main() -> None:
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as answers:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Triton prints some of its complaints
        for line in sys.stdin:
            try:
                answer = compile_kernel(json.loads(line))
            except Exception as error:
                answer = {"error": f"{type(error).__name__}: {error}"}
            print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
