"""Build kstat_ext/ as kstat._ext, with its vector code once per instruction set.

KSTAT_OPENMP=0 builds without OpenMP; otherwise it is used where the compiler has it.
"""

import ast
import functools
import os
import re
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
FORMULAS = Path("src/kstat/_engine/gpu/formulas.py")
STAGED = Path("build/cython")
PACKAGE = STAGED / "kstat/_ext"

AVX2, AVX512 = ["-mavx2", "-mfma"], ["-mavx512f", "-mavx512dq", "-mavx512bw", "-mfma"]
X86 = {
    "avx2": AVX2,
    "avx512": AVX512,
    "avxvnni": [*AVX2, "-mavxvnni"],
    "avx512vnni": [*AVX512, "-mavx512vnni"],
}

# Compiled again for each of these sets. Most have no AVX-512 build: they would run its instructions
# on import, which would crash any tool that imports every module on another processor.
VECTORISED = {
    "tiles": ("baseline", "avx2", "avx512"),
    "integers": ("baseline", *X86, "dotprod"),
    **dict.fromkeys(("crosstabs", "factors", "knots", "lattice", "shuffles"), ("baseline", "avx2")),
}
# Never -ffast-math: it reorders sums and switches the process to flush-to-zero.
OPTIMISE = ["-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno", "-fno-wrapv"]
# The stages are specialised by inlining them with constant arguments.
INLINE = "-DCYTHON_INLINE=inline __attribute__((always_inline))"

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
    "auto_pickle": False,
}


def instruction_sets(platform: str) -> dict[str, list[str]]:
    """The flags of each one that a platform, as sysconfig names it, may have."""
    if "KSTAT_ONE_LANE" in os.environ.get("CFLAGS", ""):
        wider = {}
    elif platform.endswith("universal2"):  # whose ARM half gets the baseline under each name
        wider = {
            name: [part for flag in flags for part in ("-Xarch_x86_64", flag)]
            for name, flags in X86.items()
        }
    elif platform.endswith("aarch64"):
        wider = {"dotprod": ["-march=armv8.2-a+dotprod"]}
    else:
        wider = X86 if platform.endswith(("x86_64", "amd64")) else {}
    return {"baseline": [], **wider}


def for_clang_cl(flags: Sequence[str]) -> list[str]:
    return [f"/clang:{flag}" for flag in flags]


def find_clang_cl(cl: str) -> str | None:
    """On the path, or in the Visual Studio that `cl` belongs to."""
    beside = (str(folder / "Llvm/x64/bin") for folder in Path(cl).parents)
    return shutil.which("clang-cl") or shutil.which("clang-cl", path=os.pathsep.join(beside))


class Splat(ast.NodeTransformer):
    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return ast.Call(ast.Name("splat"), [node], [])


def formulas_in_cython() -> str:
    """The formulas are written once, in the Python that Triton reads."""
    _, imports, *functions = ast.parse(FORMULAS.read_text("utf-8")).body
    primitives = [alias.name for alias in imports.names if alias.name.startswith("v")]
    lines = [f"from .simd cimport splat, {', '.join(primitives)}"]
    for function in functions:
        arguments = ", ".join(f"vec {argument.arg}" for argument in function.args.args)
        lines.append(f"cdef inline vec {function.name}({arguments}) noexcept nogil:")
        for line in function.body[bool(ast.get_docstring(function)) :]:
            declared = "cdef vec " * isinstance(line, ast.Assign)
            lines.append(f"    {declared}{ast.unparse(Splat().visit(line))}")
    return "\n".join(lines) + "\n"


def stage(source: Path | str, target: Path) -> Path:
    """Cython finds relative imports by folder, so the sources are copied into their package."""
    text = source if isinstance(source, str) else source.read_text("utf-8")
    if not target.exists() or target.read_text("utf-8") != text:
        target.write_text(text, "utf-8")
    return target


def extension(source: Path, flags: Sequence[str] = ()) -> Extension:
    return Extension(
        ".".join(source.relative_to(STAGED).with_suffix("").parts),
        [str(source)],
        include_dirs=[str(SOURCE)],
        depends=[str(SOURCE / "simd.h")] if source.name.startswith(tuple(VECTORISED)) else [],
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
    stage(formulas_in_cython(), PACKAGE / "formulas.pxd")
    found = [extension(source) for source in staged if source.suffix == ".pyx"]
    precisions = {"_float64": [], "_float32": ["-DKSTAT_SINGLE"]}
    for instruction_set, flags in instruction_sets(sysconfig.get_platform()).items():
        for name in (name for name, sets in VECTORISED.items() if instruction_set in sets):
            for suffix, defines in (precisions if name == "tiles" else {"": []}).items():
                target = PACKAGE / f"{name}_{instruction_set}{suffix}.pyx"
                found.append(extension(stage(SOURCE / f"{name}.pyx", target), flags + defines))
    return cythonize(found, include_path=[str(STAGED)], compiler_directives=DIRECTIVES)


class BuildExtensions(build_ext):
    def accepts(self, flags: list[str], source: str) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "probe.c")
            path.write_text(source)
            try:
                objects = self.compiler.compile([str(path)], folder, extra_postargs=flags)
                linked = [flag for flag in flags if "openmp" in flag]
                self.compiler.link_shared_object(objects, "probe", folder, extra_postargs=linked)
            except (CompileError, LinkError):
                return False
        return True

    def build_extensions(self) -> None:
        common, spelt, openmp = OPTIMISE, list, ["-fopenmp"]
        if self.compiler.compiler_type == "msvc":
            self.compiler.initialize()
            if clang := find_clang_cl(self.compiler.cc):
                # Its OpenMP would be a second runtime, so Python threads run the work.
                self.compiler.cc, spelt, openmp = clang, for_clang_cl, []
            else:
                self.warn("without clang-cl kstat has no vector code, and is five times slower")
                common, openmp = ["/O2"], ["/openmp"]
        probe = "#include <omp.h>\nint probe(void) { return omp_get_max_threads(); }"
        if os.environ.get("KSTAT_OPENMP") == "0" or not (openmp and self.accepts(openmp, probe)):
            openmp = []

        @functools.cache
        def knows(*flags: str) -> bool:
            wider = any(flag.startswith("-m") for flag in flags)
            return not wider or (common is OPTIMISE and self.accepts(spelt(flags), "int probe;"))

        self.extensions = [one for one in self.extensions if knows(*one.extra_compile_args)]
        for module in self.extensions:
            inlines = common is OPTIMISE and re.search("tiles|integers|crosstabs", module.name)
            module.extra_compile_args = spelt(
                module.extra_compile_args + common + [INLINE] * bool(inlines)
            )
            if module.name.endswith("parallel"):
                module.extra_compile_args += openmp
                module.extra_link_args += openmp
        self.parallel = self.parallel or min(os.cpu_count() or 1, 8)
        super().build_extensions()


if __name__ == "__main__":
    setup(ext_modules=extensions(), cmdclass={"build_ext": BuildExtensions})
