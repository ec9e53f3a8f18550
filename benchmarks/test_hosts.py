"""kstat inside other libraries, and the cost of importing it."""

import os
import subprocess
import sys
import time

import numpy as np
from discovery_study import simulate, skeleton

import kstat


def test_import(compare, tmp_path):
    # An installed package has its bytecode compiled, which a checkout may not.
    environment = os.environ | {"PYTHONPYCACHEPREFIX": str(tmp_path), "PYTHONDONTWRITEBYTECODE": ""}

    def importer(modules):
        command = [sys.executable, "-c", f"import {modules}"]
        return lambda: subprocess.run(command, env=environment, check=True)

    ours, peer = importer("kstat"), importer("numpy, scipy.special")
    ours()
    compare("import kstat, against NumPy and scipy.special", ours, peer, within=1.5)


def test_pc_against_kci(record):
    """KCI takes over a minute here, so it runs once, on a small graph."""
    data, truth = simulate(np.random.default_rng(0), 2000, nodes=4, edges=3)
    kstat.integrations.register_causal_learn()
    skeleton(data[:100], "kstat")
    seconds, errors = [], []
    for test in "kstat", "kci":
        start = time.perf_counter()
        errors.append(len(skeleton(data, test) ^ truth))
        seconds.append(time.perf_counter() - start)
    ratio, job = seconds[1] / seconds[0], "PC on 4 variables, n = 2,000, against KCI"
    record(job, f"{ratio:.3g}× as fast", "20×", ratio >= 20, *(f"{s:.3g} s" for s in seconds))
    record(f"{job}: wrong edges", "", "no more", errors[0] <= errors[1], *map(str, errors))
