import os

import pytest
from support import run_python

import kstat

HEAVY = (
    "causallearn cupy dask distributed duckdb matplotlib narwhals pandas pgmpy polars pyarrow "
    "scipy.linalg scipy.sparse scipy.stats sklearn torch tqdm"
)


def test_importing_any_public_name_loads_no_extra():
    script = f"""
        import sys
        print(sorted({{"kstat.plot", "kstat.integrations", "kstat.cli"}} & set(sys.modules)))
        from kstat import *
        print(plot.__name__, integrations.__name__)
        print([name for name in {HEAVY.split()} if name in sys.modules])
    """
    assert run_python(script).splitlines() == ["[]", "kstat.plot kstat.integrations", "[]"]


def test_lazy_names_are_listed_and_others_are_refused():
    assert set(kstat.__all__) <= set(dir(kstat))
    with pytest.raises(AttributeError, match="no attribute 'plots'"):
        _ = kstat.plots


def test_a_missing_extra_says_what_to_install():
    script = """
        import sys

        class Uninstalled:
            def find_spec(self, name, *rest):
                if name in ("matplotlib", "causallearn"):
                    raise ModuleNotFoundError(name=name)

        sys.meta_path.insert(0, Uninstalled())
        for call in (
            lambda: kstat.plot.witness([0, 1], [2, 3]),
            lambda: kstat.plot.null_distribution(kstat.mmd_test([0, 1, 2], [3, 4, 5])),
            kstat.integrations.register_causal_learn,
        ):
            try:
                call()
            except ModuleNotFoundError as error:
                print(str(error).split()[-1])
    """
    assert run_python(script).split() == ['".[plot]"'] * 2 + ['".[causal-learn]"']


@pytest.mark.skipif(len(kstat._engine.builds.AVAILABLE) < 2, reason="needs AVX2")
@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="sanitizers add AVX-512 to an import")
def test_every_compiled_module_can_be_imported():
    script = """
        import importlib, pkgutil
        found = list(pkgutil.iter_modules(kstat._ext.__path__, "kstat._ext."))
        print(len([importlib.import_module(module.name) for module in found]))
    """
    assert int(run_python(script)) > 10
