"""Whether a kernel, or a sum or product, is characteristic. Each rule is a theorem; else None."""

import itertools
from collections.abc import Hashable
from typing import NamedTuple

Terms = frozenset[frozenset[Hashable]]


class Traits(NamedTuple):
    """What is known of a kernel. A False flag means only that the property is not known."""

    separates_probabilities: bool = False
    separates_measures: bool = False  # signed ones of any total mass, as a full spectrum does
    positive: bool = False  # it, or a term of it, is continuous with k(x, x) > 0 everywhere
    band_limited: bool = False  # polynomials count: their spectrum is the point 0
    domain: Hashable = "real"  # where it separates: "real", "countable", or a period
    terms: Terms | None = None  # the columns that each term of a sum reads; None for all

    @property
    def characteristic(self) -> bool | None:
        if self.separates_probabilities:
            return True
        return False if self.band_limited or _misses_interaction(self.terms) else None


FULL_SPECTRUM = Traits(True, True, positive=True)


def _misses_interaction(terms: Terms | None) -> bool:
    """No term reads every column, so each is blind to Π(δ_a − δ_b) taken over the columns."""
    if terms is None:
        return False
    columns = frozenset().union(*terms)
    # A name and a position, or positions from both ends, might be one column.
    kinds = {column < 0 if isinstance(column, int) else "name" for column in columns}
    return len(kinds) == 1 and columns not in terms


def _holds_for_both(part: Traits, other: Traits) -> bool:
    return part.domain in ("real", other.domain)


def combined_traits(left: Traits, right: Traits, *, multiply: bool) -> Traits:
    """A sum separates what either term does.

    A product k·l with l = Σ φ⊗φ vanishes on a measure μ only if k vanishes on every φ·μ. So it
    separates measures if k does and the φ have no common zero. That covers Fukumizu's corollary 7
    for the kernels here, and also Gaussian × sinc.
    """
    orders = [pair for pair in ((left, right), (right, left)) if _holds_for_both(*pair)]
    measures = any(a.separates_measures and (b.positive or not multiply) for a, b in orders)
    probabilities = not multiply and any(a.separates_probabilities for a, _ in orders)
    terms = None
    if left.terms is not None and right.terms is not None:
        joint = frozenset(a | b for a, b in itertools.product(left.terms, right.terms))
        terms = joint if multiply else left.terms | right.terms
    return Traits(
        measures or probabilities,
        measures,
        (all if multiply else any)([left.positive, right.positive]),
        left.band_limited and right.band_limited,
        left.domain if left.domain == right.domain else "real",
        terms,
    )
