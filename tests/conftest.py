import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import kstat
from kstat._engine import builds

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def g():
    return np.random.default_rng(0)


@pytest.fixture
def data():
    """The folder of real data sets, which is not part of the project."""
    if "KSTAT_DATA" not in os.environ:
        pytest.skip("set KSTAT_DATA to the folder with oracle.json")
    return Path(os.environ["KSTAT_DATA"])


@pytest.fixture(params=builds.AVAILABLE)
def each_simd_path(request, monkeypatch):
    monkeypatch.setattr(builds, "instruction_set", request.param)
    with kstat.gram.using_routes("tiles"):
        yield
