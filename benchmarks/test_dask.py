"""Two one-thread Dask workers against one, each a separate process."""

import contextlib

import numpy as np
import pytest

import kstat
from kstat.kernels import Gaussian
from kstat.methods import Nystrom

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

JOBS = {
    "mmd2, 60,000 + 60,000 rows": (kstat.mmd2, "exact", 60_000),
    "hsic, 70,000 rows": (kstat.hsic, "exact", 70_000),
    "mmd2 with Nystrom(128), 8,000,000 + 8,000,000 rows": (kstat.mmd2, Nystrom(128), 8_000_000),
}


@pytest.fixture(scope="module")
def clients():
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with contextlib.ExitStack() as stack:
        clusters = [
            stack.enter_context(distributed.LocalCluster(n_workers=n, **settings)) for n in (1, 2)
        ]
        yield [stack.enter_context(distributed.Client(c, set_as_default=False)) for c in clusters]


@pytest.mark.parametrize("job", JOBS)
def test_two_workers(compare, clients, job):
    call, method, n = JOBS[job]
    x, y = (
        da.random.default_rng(seed).normal(size=(n, 10), chunks=(n // 8, 10)) for seed in (0, 1)
    )
    values = []

    def on(client):
        held = client.persist([x, y])
        with client.as_current():
            distributed.wait(held)

        def run():
            with client.as_current(), dask.config.set(scheduler=client):
                values.append(call(*held, kernel=Gaussian(4.0), method=method, rng=0))

        return run

    one, two = map(on, clients)
    compare(f"Dask, two workers against one: {job}, d = 10", two, one, faster=1.7)
    assert np.ptp(values) == 0
