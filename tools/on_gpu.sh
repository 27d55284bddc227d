#!/bin/sh
# Usage: tools/on_gpu.sh PYTHON ARGUMENTS...
# Runs a Python that has PyTorch for CUDA, with this checkout built beside its packages. It fetches and changes nothing.
set -eu
cd "$(dirname "$0")/.."
python=$1
shift

skip() {
    echo "skipped: $1"
    exit 0
}

"$python" -c 'import ctypes, sys; sys.exit(ctypes.CDLL("libcuda.so.1").cuInit(0) != 0)' 2>/dev/null ||
    skip "this machine has no NVIDIA driver, or no GPU"
"$python" - <<'PY'
import importlib.util, sys

needed = "torch triton transformers pytest xdist numpy ml_dtypes llvmlite onnx rich nanobind scikit_build_core"
if missing := [name for name in needed.split() if importlib.util.find_spec(name) is None]:
    sys.exit(f"error: {sys.executable} lacks {', '.join(missing)}: install them, or name another as in 'make PYTHON=...'")
PY

site=$PWD/build/gpu
if [ ! -d "$site" ] || [ -n "$(find src native pyproject.toml CMakeLists.txt -type f -newer "$site" ! -name '*.pyc')" ]; then
    echo "Building into $site"
    rm -rf "$site"
    "$python" -m pip install --quiet --disable-pip-version-check --no-index --no-deps --no-build-isolation --target "$site" .
fi
PYTHONPATH=$site${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1 exec "$python" "$@"
