#!/usr/bin/env bash
# Build in place, then run the GPU's tests and benchmark. It installs nothing; see docs/gpu.md.
set -euo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD/src${PYTHONPATH:+:$PYTHONPATH}"

python3 setup.py --quiet build_ext --inplace
OMP_NUM_THREADS=2 python3 -m pytest -q -n auto --maxprocesses 12 tests/gpu tests/test_torch.py
python3 benchmarks/gpu_speed.py
