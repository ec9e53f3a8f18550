"""The objects in stored/5d5e330.pickle, and what each is asked once it is unpickled.

That file maps a name to the object's pickle and the answer that release 5d5e330 gave. It was
written once, by running this file under that release, and is never to be replaced.
"""

import pickle
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import kstat
from kstat import embedding, nulls, selection, stream
from kstat import kernels as k
from kstat.methods import Block, Nystrom


def rows(n=700):
    """Fixed for good, unlike a generator's draws: the stored files were made from them."""
    t = np.arange(n)[:, None] ** 2.0
    x = np.sin(t * [0.37, 0.91])
    return x, np.sin(t * [0.53, 0.71]) + 0.3 * x + 0.15


def frames(n=700):
    labels = np.array(["red", "green", "blue"])
    return [
        pd.DataFrame({"a": v[:, 0], "b": v[:, 1], "c": labels[(v[:, 0] * 1e3).astype(int) % 3]})
        for v in rows(n)
    ]


X, Y = rows(60)
A, B = (frame.assign(d=pd.Categorical(frame["b"] > 0)) for frame in frames(160))
FEW = nulls.Permutation(19)


def _kernels():
    special = {"Fourier": ([1.0, 0.5],), "Aggregate": (k.Gaussian(), k.Linear())}
    names = set(k.__all__) - {"Custom", "Kernel", "Precomputed", "Radial"}
    plain = {name: getattr(k, name)(*special.get(name, ())) for name in sorted(names)}
    plain["composite"] = 2 * k.Gaussian([1, 2]) + k.Auto(categorical=0).on(1) * k.Delta()
    made = {f"kernel {name}": kernel.fit(X, Y) for name, kernel in plain.items()}
    fine = kstat.mmd_test(A, B, kernel="adaptive", null=FEW, rng=0).details["kernels"][1]
    return made | {"unfitted Auto": k.Auto(), "table Auto": k.Auto().fit(A, B), "table fine": fine}


def _results():
    mmd, hsic = partial(kstat.mmd_test, X, Y, rng=0), partial(kstat.hsic_test, X, Y, rng=0)
    results = {
        "permutation": mmd(null=FEW),
        "adaptive": mmd(kernel="adaptive", null=FEW),
        "spectral": hsic(null="spectral"),
        "gamma": mmd(null="gamma"),
        "nystrom": mmd(method=Nystrom(4), null=FEW),
        "block": mmd(method=Block(8)),
        "linear": mmd(method="linear"),
        "shift": hsic(null="shift"),
        "wild": hsic(null=nulls.WildBootstrap(19, 4)),
        "runs": mmd(null=nulls.BlockPermutation(19, 5, 1)),
        "joint": kstat.dhsic_test(*X.T, Y, null=FEW, rng=0),
        "conditional": kstat.conditional_test(*X.T, Y),
    }
    return {f"result {name}": result for name, result in results.items()} | {
        "interval": results["permutation"].confidence_interval(),
        "screen": kstat.screen.independence(A),
    }


def _embeddings():
    operator = embedding.CrossCovariance(X, Y, given=X[:, 0], rank=8)
    functions = operator.singular_functions(2)  # which also fills the operator's caches
    return {
        "function mean": embedding.KernelMean(X),
        "function projection": selection.projection(X, Y[:, 0], kernel=k.Gaussian(0.2)),
        "witness": embedding.witness(A, B),
        "operator": operator,
        "fresh operator": embedding.CrossCovariance(X, Y),
        "singular": functions,
        "selection": selection.smallest_rkhs(X, Y[:, 0], [k.Gaussian(1.0), k.Linear()]),
    }


def _streams():
    made = {
        "LinearMMD": stream.LinearMMD(warmup=40),
        "BlockMMD": stream.BlockMMD(16, warmup=40),
        "BlockHSIC": stream.BlockHSIC(16, warmup=40),
        "IncrementalMMD": stream.IncrementalMMD(warmup=40),
        "IncrementalHSIC": stream.IncrementalHSIC(warmup=40),
        "SequentialMMD": stream.SequentialMMD(warmup=16, rank=8),
        "SequentialHSIC": stream.SequentialHSIC(warmup=16, rank=8),
        "warming up": stream.BlockMMD(16, warmup=100),
    }
    for test in made.values():
        test.update(A[:50], B[:45])
    detector = stream.ChangeDetector(1000, warmup=128, window=32, rank=8)
    detector.update(rows()[0][:201])
    alarmed = pickle.loads(pickle.dumps(detector))
    alarm = alarmed.update(rows()[0][201:300] + 1)
    custom = stream.LinearMMD(kernel=k.Custom(np.inner))
    custom.update(X[:21], Y[:20])
    more = {"detector": detector, "alarmed detector": alarmed, "alarm": alarm, "custom": custom}
    return {f"stream {name}": test for name, test in made.items()} | more


def _resumed(test, x, y):
    test.update(x, y)
    return [test.result().statistic, test.result().log_pvalue, *test.rows_seen]


def answer(name, one):
    """Numbers that depend on all that the object holds."""
    match name.split()[0]:
        case "kernel" | "unfitted":
            if name != "kernel Aggregate":
                return [kstat.mmd2(Y, X[::-1] ** 3, kernel=one)]
            return [kstat.mmd_test(Y, X[::-1] ** 3, kernel=one, null="gamma").statistic]
        case "table":
            return [kstat.mmd2(A[20:], B[:90], kernel=one)]
        case "result":
            fields = one.to_dict()
            interval = one.confidence_interval() if one.standard_error else ()
            draws = fields["null_distribution"] or ()
            return [one.statistic, one.pvalue, len(repr(one)), *interval, *draws]
        case "interval" | "alarm":
            return list(one)
        case "screen":
            return [*one.top(3).pvalue, *np.nan_to_num(one.matrix()).ravel(), len(repr(one))]
        case "function":
            return [one.norm(), *one(Y[:3])]
        case "witness":
            return [one.norm(), *one(B[:9])]
        case "operator" | "fresh":
            return [one.norm(), *one.singular_functions(2).values, *one(lambda x: x[:, 1])(Y[:3])]
        case "singular":
            return [*one.values, *one.f[1](X[:3]), *one.g[0](Y[:3])]
        case "selection":
            return [one.noise, *one.scores, *one.predict(Y[:3])]
        case "stream":
            return _resumed(one, A[50:], B[45:])
        case "custom":
            return _resumed(one, X[21:], Y[20:])
        case "detector" | "alarmed":
            return [one.threshold, *one.update(rows()[0][300:400] + 1)]
    raise ValueError(name)


if __name__ == "__main__":
    objects = _kernels() | _results() | _embeddings() | _streams()
    pickles = {name: pickle.dumps(one) for name, one in objects.items()}
    answers = {name: [*map(float, answer(name, pickle.loads(p)))] for name, p in pickles.items()}
    Path(sys.argv[1]).write_bytes(pickle.dumps({n: (pickles[n], answers[n]) for n in pickles}))
