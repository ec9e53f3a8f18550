"""The kernels compile for real GPUs, to tensor-core instructions, and stay in registers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

SHARED_BYTES = {80: 101_376, 90: 232_448}  # for a block, on the smallest card of each generation

# The assembler parks a few words to fit more blocks. A tile that spills takes hundreds of bytes.
STACK_BYTES = 32


@pytest.mark.parametrize("capability", SHARED_BYTES)
def test_every_variant_compiles(torch, capability):
    command = [sys.executable, Path(__file__).with_name("variants.py"), str(capability)]
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    launches = [json.loads(line) for line in done.stdout.splitlines()]
    names = {launch["name"] for launch in launches}
    assert len(names) >= 17
    for name in names:
        used = {kind for one in launches if one["name"] == name for kind in one["products"]}
        assert name.split()[0] in used | {"-"}, name
    assert [launch for launch in launches if launch["stack"] > STACK_BYTES] == []
    assert max(launch["shared"] for launch in launches) <= SHARED_BYTES[capability]
