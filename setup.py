"""Build kstat_ext/ as kstat._ext, with its vector code once per instruction set.

KSTAT_OPENMP=0 builds without OpenMP; otherwise it is used where the compiler has it.
"""

import os
import shutil
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

SOURCE = Path("kstat_ext")
STAGED = Path("build/cython")
PACKAGE = STAGED / "kstat/_ext"
PLATFORM = sysconfig.get_platform()

INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
if PLATFORM.endswith("x86_64"):
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma"]
    INSTRUCTION_SETS["avx512"] = ["-mavx512f", "-mavx512dq", "-mfma"]

# Compiled again for wider vectors. Only the tiles have an AVX-512 build: the others run its
# instructions on import, which would crash any tool that imports every module on another processor.
VECTORISED = ("tiles", "factors", "knots", "shuffles")

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
    "auto_pickle": False,
}


def stage(source: Path, target: Path) -> Path:
    """Cython finds relative imports by folder, so the sources are copied into their package."""
    if not target.exists() or target.read_bytes() != source.read_bytes():
        shutil.copyfile(source, target)
    return target


def extension(source: Path, flags: Sequence[str] = ()) -> Extension:
    return Extension(
        ".".join(source.relative_to(STAGED).with_suffix("").parts),
        [str(source)],
        include_dirs=[str(SOURCE)],
        depends=[str(SOURCE / "simd.h")] if source.name.startswith(VECTORISED) else [],
        extra_compile_args=list(flags),
    )


def extensions() -> list[Extension]:
    PACKAGE.mkdir(parents=True, exist_ok=True)
    for folder in (PACKAGE, PACKAGE.parent):
        (folder / "__init__.py").touch()
    staged = [
        stage(source, folder / source.name)
        for origin, folder in ((SOURCE, PACKAGE), (Path("src/kstat"), PACKAGE.parent))
        for source in sorted(origin.glob("*.p[xy][dx]"))
        if source.stem not in VECTORISED
    ]
    found = [extension(source) for source in staged if source.suffix == ".pyx"]
    for instruction_set, flags in INSTRUCTION_SETS.items():
        for precision, defines in (("float64", []), ("float32", ["-DKSTAT_SINGLE"])):
            target = PACKAGE / f"tiles_{instruction_set}_{precision}.pyx"
            found.append(extension(stage(SOURCE / "tiles.pyx", target), flags + defines))
        for name in VECTORISED[1:] if instruction_set != "avx512" else ():
            target = PACKAGE / f"{name}_{instruction_set}.pyx"
            found.append(extension(stage(SOURCE / f"{name}.pyx", target), flags))
    return cythonize(found, include_path=[str(STAGED)], compiler_directives=DIRECTIVES)


class BuildExtensions(build_ext):
    def accepts(self, flags: list[str], source: str) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "probe.c")
            path.write_text(source)
            try:
                objects = self.compiler.compile([str(path)], folder, extra_postargs=flags)
                self.compiler.link_shared_object(objects, "probe", folder, extra_postargs=flags)
            except (CompileError, LinkError):
                return False
        return True

    def build_extensions(self) -> None:
        if self.compiler.compiler_type == "msvc":
            common, tiles, openmp = ["/O2"], [], ["/openmp"]
        else:
            # Never -ffast-math: it reorders sums and switches the process to flush-to-zero.
            common = ["-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno", "-fno-wrapv"]
            # The stages are specialised by inlining them with constant arguments.
            tiles = ["-DCYTHON_INLINE=inline __attribute__((always_inline))"]
            openmp = ["-fopenmp"]
        probe = "#include <omp.h>\nint probe(void) { return omp_get_max_threads(); }"
        if os.environ.get("KSTAT_OPENMP") == "0" or not self.accepts(openmp, probe):
            openmp = []
        for module in self.extensions:
            module.extra_compile_args += common + (tiles if "tiles" in module.name else [])
            if module.name.endswith("parallel"):
                module.extra_compile_args += openmp
                module.extra_link_args += openmp
        self.parallel = self.parallel or min(os.cpu_count() or 1, 8)
        super().build_extensions()


setup(ext_modules=extensions(), cmdclass={"build_ext": BuildExtensions})
