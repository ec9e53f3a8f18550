#!/usr/bin/env bash
# Build in place, then run the GPU's tests and benchmark. It installs nothing; see docs/architecture.md.
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD/src${PYTHONPATH:+:$PYTHONPATH}"

python3 setup.py --quiet build_ext --inplace
run_tests() { OMP_NUM_THREADS=1 python3 -m pytest -q -n auto --maxprocesses 14 "$@"; }
run_tests tests/gpu
# Each kernel and width compiles anew, so the sweeps over them keep to one loss.
sweeps="each_kernel or each_slope or coincident_rows or tile_edges or weights or strided"
run_tests tests/test_torch.py -k "cuda and not (($sweeps) and (hsic or cka or path or avx))"
python3 benchmarks/gpu_speed.py
