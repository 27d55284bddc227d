#!/usr/bin/env bash
# Installs a wheel of the working tree, and the last commit by its git URL, each into a fresh virtual environment.
# Then it compiles and runs a model with each, from Python, C and C++, outside the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
export GE_CACHE_DIR=$scratch/cache PIP_DISABLE_PIP_VERSION_CHECK=1

check() {
    local bin=$1/bin
    "$bin/python" -m pip install --quiet "$2"
    "$bin/python" - <<'PYTHON'
import numpy, onnx, onnx.parser
text = '<ir_version: 9, opset_import: ["": 18]> square (float[n, n] x) => (float[n, n] y) { y = MatMul(x, x) }'
onnx.save(onnx.parser.parse_model(text), "model.onnx")
numpy.save("x.npy", numpy.float32([[1, 2], [3, 4]]))
PYTHON
    "$bin/ge" compile model.onnx -o model.om --no-cache
    for model in model.onnx model.om; do
        "$bin/ge" run "$model" --input x=x.npy --no-cache | grep -F '7 10 15 22'
    done
    "$bin/atc" --model=model.onnx --framework=5 --output=fixed --input_shape=x:2,2
    "$bin/python" -c 'import acl; assert acl.mdl.load_from_file("fixed.om")[1] == 0, acl.get_recent_err_msg()'
    local programs=$checkout/tests/c_api/programs flags
    eval "flags=($("$bin/ge" config --cflags --libs))"
    c++ -std=c++11 -Wall -Wextra -Werror "$programs"/{main,offline}.cpp "${flags[@]}" -o cases
    cc -std=c99 -Wall -Wextra -Werror "$programs/builder.c" "${flags[@]}" -o builder
    PATH=/nonexistent ./cases shape_ranges
    PATH=/nonexistent ./builder
    echo "ok: installed from $1"
}

"${PYTHON:-python3}" -m venv wheel
wheel/bin/python -m pip wheel --quiet --no-deps --wheel-dir dist "$checkout"
check wheel dist/*.whl

"${PYTHON:-python3}" -m venv git
check git "git+file://${checkout// /%20}"
