"""Several kernels under one p-value."""

import dataclasses
from collections.abc import Sequence

from kstat._data import Table
from kstat._engine import Points
from kstat._utils.checks import Columns
from kstat.kernels._base import Kernel

MAX_KERNELS = 64


def refuse_aggregate() -> ValueError:
    return ValueError(
        "kernel='adaptive' and Aggregate stand for several kernels, and only mmd_test and "
        "hsic_test choose among them; here pass one kernel, such as the `kernel` of such a "
        "test's result. An Aggregate cannot be part of a sum or product"
    )


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Aggregate(Kernel):
    """Try several kernels in `mmd_test` or `hsic_test`, under one valid p-value.

    Parameters
    ----------
    *kernels : Kernel
        From 1 to 64. `hsic_test` tries every pair of a kernel for x and a kernel for y.

    Notes
    -----
    The result's `kernel` and `statistic` are those of the kernel with the strongest evidence.
    `kernel="adaptive"` is an aggregate whose bandwidths are chosen from the data; "Searching over
    kernels", in the reference of the tests, describes both. An aggregate cannot be part of a sum or
    product.

    References
    ----------
    - Schrab, Kim, Albert, Laurent, Guedj and Gretton (2023). MMD aggregated two-sample test. JMLR
      24.

    Examples
    --------
    Only a narrow kernel sees that y was rounded.

    >>> from kstat.kernels import Aggregate, Gaussian
    >>> x, y = np.random.default_rng(0).normal(size=(2, 300))
    >>> kernel = Aggregate(Gaussian(0.1), Gaussian(1), Gaussian(10))
    >>> kstat.mmd_test(x, y.round(), kernel=kernel, rng=0).kernel
    Gaussian(bandwidth=0.1)
    """

    kernels: tuple[Kernel, ...]

    def __init__(self, *kernels: Kernel) -> None:
        for kernel in kernels:
            if not isinstance(kernel, Kernel):
                raise TypeError(
                    "Aggregate takes objects from kstat.kernels as separate arguments, as in "
                    f"Aggregate(*kernels), not {kernel!r}"
                )
        flat = tuple(one for kernel in kernels for one in kernel._members)
        if not 1 <= len(flat) <= MAX_KERNELS:
            raise ValueError(
                f"Aggregate takes from 1 to {MAX_KERNELS} kernels, not {len(flat)}; "
                "kernel='adaptive' chooses some for you"
            )
        self._set(kernels=flat)

    @property
    def characteristic(self) -> bool | None:
        """True if any of its kernels is characteristic, False if none is, and None if unknown."""
        known = {kernel.characteristic for kernel in self.kernels}
        return True if True in known else None if None in known else False

    @property
    def _members(self) -> tuple[Kernel, ...]:
        return self.kernels

    @property
    def _parts(self) -> tuple[Kernel, ...]:
        return self.kernels

    def on(self, columns: Columns) -> Kernel:
        """Restrict each of its kernels to some columns.

        Parameters
        ----------
        columns : str, int or sequence of them
            Names or positions.

        Returns
        -------
        Aggregate
            Of the restricted kernels.
        """
        return Aggregate(*(kernel.on(columns) for kernel in self.kernels))

    def _rounded(self) -> Kernel:
        return Aggregate(*(kernel._rounded() for kernel in self.kernels))

    def _fit(self, tables: Sequence[Table]) -> Kernel:
        return Aggregate(*(kernel._fit(tables) for kernel in self.kernels))

    def _embed(self, table: Table) -> Points:
        raise refuse_aggregate()

    def __repr__(self) -> str:
        return f"Aggregate({', '.join(map(repr, self.kernels))})"
