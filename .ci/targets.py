"""Check the vector code for processors and systems other than this one. Run it after a build."""

import runpy
import subprocess
import sysconfig
import tempfile
from pathlib import Path

SETUP = runpy.run_path("setup.py")
GENERATED = Path("build/cython/kstat/_ext")
COMMON = ["-Ikstat_ext", f"-I{sysconfig.get_path('include')}", SETUP["INLINE"]]
SIMDE = """
#define SIMDE_NO_NATIVE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm512_cvtps_pd(x) simde_mm512_setzero_pd()
"""
PROBE = """
#include "simd.h"
vec exponential(const real *p) { return vexp2(load(p)); }
ints product(ints total, ints row, ints columns) { return idot(total, row, columns); }
"""
# All that the probe needs of a C library.
HEADERS = {
    "math.h": "double sqrt(double); float sqrtf(float);",
    "string.h": "void *memcpy(void *, const void *, __SIZE_TYPE__);",
    "stdlib.h": "",
}
EXPECTED = {
    "avx2": ("vfmadd", "vpmaddwd", "ymm"),
    "avx512": ("vfmadd", "vpmaddwd", "zmm"),
    "avxvnni": ("vfmadd", "vpdpbusd", "ymm"),
    "avx512vnni": ("vfmadd", "vpdpbusd", "zmm"),
}


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def check_integers(folder: Path, compiler: list[str], emulator: list[str]) -> str:
    names = [
        "-DSTAGE=((struct __pyx_t_5kstat_4_ext_4plan_Integers){"
        + ",".join(
            f"__pyx_f_5kstat_4_ext_17integers_baseline_{name}"
            for name in ("pack_strip", "pack_panels", "squared_distances")
        )
        + "})",
        "-DBYTES=struct __pyx_t_5kstat_4_ext_4plan_Bytes",
    ]
    without_python = ["-static", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"]
    source = ["-include", str(GENERATED / "integers_baseline.c"), ".ci/integers.c"]
    run(*compiler, "-O1", *COMMON, *names, *without_python, *source, "-o", folder / "check")
    return run(*emulator, folder / "check").strip()


def emulate(folder: Path) -> None:
    (folder / "immintrin.h").write_text(SIMDE)
    for name in ("avx512", "avxvnni", "avx512vnni"):
        macros = [f"-D__{flag[2:].upper()}__" for flag in SETUP["X86"][name]]
        compiler = ["gcc", "-Wno-psabi", f"-I{folder}", "-DKSTAT_EMULATED", "-DKSTAT_SINGLE"]
        print(f"{name}, by SIMDe: {check_integers(folder, [*compiler, *macros], [])}")
    compiler = ["aarch64-linux-gnu-gcc", *SETUP["instruction_sets"]("linux-aarch64")["dotprod"]]
    print(f"dotprod, by QEMU: {check_integers(folder, compiler, ['qemu-aarch64'])}")


def require(assembly: str, instructions: tuple[str, ...], target: str) -> None:
    if not all(word in assembly for word in instructions):
        raise SystemExit(f"{target} lacks one of {instructions}")
    print(f"{target}: {', '.join(instructions)}")


def cross_compile(folder: Path) -> None:
    for name, text in (HEADERS | {"probe.c": PROBE}).items():
        (folder / name).write_text(text)
    probe, out = folder / "probe.c", folder / "probe.s"
    shared = [*SETUP["OPTIMISE"], "-DKSTAT_SINGLE", "-Ikstat_ext", f"-I{folder}", "-ffreestanding"]
    for name, instructions in EXPECTED.items():
        flags = SETUP["for_clang_cl"]([*SETUP["instruction_sets"]("win-amd64")[name], *shared])
        windows = ["clang", "--driver-mode=cl", "--target=x86_64-pc-windows-msvc", "/c", *flags]
        run(*windows, f"/Fa{out}", f"/Fo{folder}/probe.obj", "--", probe)
        require(out.read_text(), instructions, f"Windows, {name}")
        flags = [*SETUP["instruction_sets"]("macosx-11.0-universal2")[name], *shared, "-w"]
        for half, wanted in (("x86_64", instructions), ("arm64", ("fmla", "sdot"))):
            mac = ["clang", f"--target={half}-apple-macos11", "-arch", half, "-S", *flags]
            require(run(*mac, probe, "-o-"), wanted, f"universal2, {half}, {name}")


def check_neon() -> None:
    for precision in ("-UKSTAT_SINGLE", "-DKSTAT_SINGLE"):
        source = GENERATED / "tiles_baseline_float64.c"
        compiler = ["aarch64-linux-gnu-gcc", "-O2", "-ffp-contract=fast", "-S", precision]
        require(run(*compiler, *COMMON, source, "-o-"), ("fmla\tv",), "ARM tiles")


if __name__ == "__main__":
    check_neon()
    for check in (emulate, cross_compile):
        with tempfile.TemporaryDirectory() as scratch:
            check(Path(scratch))
