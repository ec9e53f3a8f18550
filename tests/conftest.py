import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import kstat
from kstat._engine import builds
from kstat._features import landmarks
from kstat.methods import _choice, _nystrom, _residual
from kstat.nulls import _dependence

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


@pytest.fixture
def low_limit(monkeypatch):
    """Everything at about a 400th of its size."""
    monkeypatch.setattr(_choice, "EXACT_WORK", 4e6)
    monkeypatch.setattr(_choice, "ROUTE_WORK", 0)
    monkeypatch.setattr(landmarks, "PILOT_ROWS", 64)
    monkeypatch.setattr(_nystrom, "IN_MEMORY_ROWS", 0)
    monkeypatch.setattr(_dependence, "SWAP_BINS", 24)
    for name, value in [("MATCHED_ROWS", 400), ("BLOCK_ROWS", 128), ("HELD_OUT_ROWS", 128)]:
        monkeypatch.setattr(_residual, name, value)
    for name in ("MMD_RANKS", "HSIC_RANKS"):
        monkeypatch.setattr(_residual, name, (4, 8))
