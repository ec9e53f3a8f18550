import json

import pytest

from kstat._utils.extras import require


def test_an_installed_module_is_returned():
    assert require("json", "cli") is json


@pytest.mark.parametrize("module", ["not_installed", "not_installed.part"])
def test_a_missing_module_names_the_extra(module):
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[plot\]"'):
        require(module, "plot")


def test_a_broken_module_keeps_its_own_error(tmp_path, monkeypatch):
    (tmp_path / "broken_host.py").write_text("import its_lost_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModuleNotFoundError, match="No module named 'its_lost_dependency'"):
        require("broken_host", "plot")
