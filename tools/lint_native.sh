#!/usr/bin/env bash
# Checks the format of all C and C++ code, and lints the libraries. The tools come from the PATH, and so does Python.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

find native tests examples -regex '.*\.\(c\|cpp\|h\)' -print0 | xargs -0 clang-format --dry-run --Werror

python tools/write_c_interface.py "$scratch"
flags=(-D_GNU_SOURCE -Wall -Wextra -Inative/include -Inative/runtime "-I$scratch/include" "-I$scratch/source")
tidy=(clang-tidy --quiet --config-file=.clang-tidy)
printf '%s\n' native/{runtime,acl,c_sec}/*.c examples/*.c | xargs -P "$(nproc)" -I{} "${tidy[@]}" {} -- -std=c11 "${flags[@]}"

# As one unit, with all public headers, since the C++ library's own take most of the time. The path-sensitive
# analyser looks only at a unit's own file, and so at none of this: the sanitizers of tests/c_api/ stand in for it.
for file in native/{graph,compiler}/*.cpp native/include/{graph,ge,parser}/*.h; do
    echo "#include \"$PWD/$file\""
done >"$scratch/interface.cpp"
mapfile -t folders < <(python -c 'import nanobind, numpy, sysconfig
print(sysconfig.get_path("include"), numpy.get_include(), nanobind.include_dir(), sep="\n")')
flags+=(-std=c++17 '-DGE_PYTHON_NAME="python3"' "${folders[@]/#/-isystem}")
printf '%s\n' "$scratch/interface.cpp" native/python/*.cpp | xargs -P 2 -I{} "${tidy[@]}" {} -- "${flags[@]}"
