"""Compile each kind of launch for a GPU that is not here: `python variants.py 90`.

For each it prints a line of JSON, with its tensor-core instructions and its bytes of stack.
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from kstat import gram, kernels
from kstat._data import Table
from kstat._engine.gpu import engine, stages, sweep
from kstat._statistics import gradients
from kstat._utils.options import Settings, settings
from kstat.kernels import Delta, Gaussian, Laplacian, Linear, Matern, Polynomial, RationalQuadratic
from kstat.kernels._slopes import families


def rows(d, dtype="float32", n=300):
    return (np.random.default_rng(0).normal(size=(n, d)) / d**0.5).astype(dtype)


def total(kernel, d, dtype="float32"):
    return lambda: gram.total(rows(d, dtype), kernel=kernel)


def of_bytes(d):
    return lambda: gram.total(np.zeros((1500, d), np.uint8), kernel=Gaussian(1.0))


def loss(kernel, d, dtype="float32"):
    shares = np.full(150, 1 / 150)
    table = Table(rows(d, dtype), "x")
    return lambda: gradients.mmd2(families(kernel, table), shares, shares, True, True)


def points():
    return Gaussian(1.0)._embed(Table(rows(3), "x"))


MANY_FORMULAS = Matern(1.0) + RationalQuadratic(1.0) * Delta().on(0) + Laplacian(1.0)
SLOPES = Matern(1.0, 0.5) + Matern(2.0) + kernels.InverseMultiquadric(1.0) + kernels.Distance(1.5)
SLOPES += RationalQuadratic(1.0) + RationalQuadratic(1.0, 0.3)
PERIODIC = kernels.Sinc(1.0) * kernels.Dirichlet(30) * kernels.Poisson(0.5)
VARIANTS = {
    "f16 narrow": total(Gaussian(2.0), 2),
    "f16 checked": total(Gaussian(0.3), 100),
    "f16 wide": total(Gaussian(2.0), 768),
    "f64 distances": total(Gaussian(2.0), 10, "float64"),
    "f64 products": total(Polynomial(2, 1.0, 1.0), 40),
    "s8 narrow": of_bytes(100),
    "s8 wide": of_bytes(768),
    "f16 moments": lambda: gram.row_moments(rows(10), rows(3), kernel=Gaussian(2.0)),
    "tf32 gradient": loss(Gaussian(2.0), 64),
    "f64 gradient": loss(Linear(), 8, "float64"),
    "- gradient by signs": loss(Laplacian(2.0), 5),
    "- many formulas": total(MANY_FORMULAS, 3),
    "f64 slopes": loss(SLOPES, 3, "float64"),
    "f64 polynomial slope": loss(Polynomial(3), 3),
    "- periodic": total(PERIODIC, 1, "float64"),
    "- matrix and pairs": lambda: [f(points(), points()) for f in (engine.matrix, engine.paired)],
    "- grid": lambda: stages.TOOLS.count_steps(engine.adopt(rows(64)), np.zeros(64), np.ones(64)),
}


def stack_bytes(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        return int(re.search(r"STACK:(\d+)", subprocess.check_output(command, text=True))[1])


def main(capability, names):
    def compile_only(kernel, grid, *arguments, **options):
        compiled = kernel.warmup(*arguments, grid=grid, **options)
        if kernel is sweep.sweep:
            arguments[6].fill_(1)  # every item has doubts, so that the second sweep compiles too
        products = re.findall(r"mma\S*?\.(f16|tf32|s8|f64)", compiled.asm["ptx"])
        found = {"products": sorted(set(products)), "stack": stack_bytes(compiled)}
        print(json.dumps({"name": name, **found, "shared": compiled.metadata.shared}), flush=True)

    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
    )
    stages.launch, engine._check_device = compile_only, lambda *_: None
    engine._device_of = lambda *_: torch.device("cpu")
    settings.set(Settings(device="cuda"))
    for name in names or VARIANTS:
        VARIANTS[name]()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
