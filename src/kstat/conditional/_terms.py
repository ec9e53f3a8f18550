"""The unpenalised features of a regression on z: splines, and products of simple factors."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kstat._utils import Array

LEAST_GAP = 0.02  # between the knots of a spline, in standard deviations
SPLINE_FEATURES, ROWS_PER_FEATURE = 160, 6  # for all columns together


class Inputs(NamedTuple):
    """[row, column]: what `Conditioning` calls by the same names."""

    coordinates: Array
    positions: Array

    def take(self, rows: slice | Array) -> "Inputs":
        """With contiguous columns, since features read one at a time."""
        return Inputs(*(np.asfortranarray(part[rows]) for part in self))


class Shape(enum.Enum):
    LINE = enum.auto()
    STEP = enum.auto()
    HINGE = enum.auto()
    WAVE = enum.auto()


class Factor(NamedTuple):
    """A shape of slope·(column − knot). The slope of a step or a hinge is ±1.

    The phase of a wave may also grow with an `other` column, by `tilt`.
    """

    shape: Shape
    column: int
    knot: float = 0.0
    slope: float = 1.0
    other: int = 0
    tilt: float = 0.0

    def __call__(self, z: Inputs) -> Array:
        source = z.positions if self.shape is Shape.WAVE else z.coordinates
        line = self.slope * (source[:, self.column] - self.knot)
        if self.shape is Shape.STEP:
            return 1.0 * (line > 0)
        if self.shape is Shape.HINGE:
            return np.maximum(line, 0)
        if self.shape is Shape.WAVE:
            return np.cos(line + self.tilt * source[:, self.other])
        return line

    def mirrored(self) -> "Factor":
        """The step or hinge on the other side of the knot. Other shapes have no other side."""
        return self._replace(slope=-self.slope) if self.shape in (Shape.STEP, Shape.HINGE) else self


Term = tuple[Factor, ...]


def best_first(gains: Array) -> Array:
    """Equal gains are common, as of a step and its mirror, and rounding must not order them."""
    return np.argsort(-np.log(np.ravel(gains) + 1e-300).round(4), kind="stable")


def term_values(terms: Sequence[Term], z: Inputs) -> Array:
    """[term, row]."""
    factors = {factor: factor(z) for factor in set().union(*terms)}
    values = np.ones((len(terms), len(z.coordinates)))
    for line, term in zip(values, terms, strict=True):
        for factor in term:
            line *= factors[factor]
    return values


def spline_size(rows: int, columns: int = 1) -> int:
    """A few times the size that would predict best, which grows as the fifth root of the rows."""
    share = min(rows / ROWS_PER_FEATURE, SPLINE_FEATURES) / columns
    return int(max(min(2.5 * rows**0.2, share), 1))


class Spline(NamedTuple):
    """A natural cubic spline, as a line and rounded hinges."""

    knots: Array

    @staticmethod
    def of(values: Array, size: int, evenness: float = 0.0) -> "Spline":
        """At most `size` features. Knots lie at quantiles, moved by `evenness` to equal steps."""
        knots = np.sort(values)[(np.linspace(0.01, 0.99, size + 1) * len(values)).astype(int)]
        knots += evenness * (np.linspace(knots[0], knots[-1], size + 1) - knots)
        return Spline(knots[np.diff(knots, prepend=-np.inf) > LEAST_GAP])

    @staticmethod
    def of_index(index: Array, rows: int) -> "Spline":
        """For a fitted mean, whose values may crowd around a few levels."""
        return Spline.of(index, spline_size(rows), evenness=0.5)

    @property
    def bends(self) -> int:
        """The number of features beside the line."""
        return max(len(self.knots) - 2, 0)

    def __call__(self, values: Array) -> Array:
        """[feature, row]. Second divided differences of cubes are linear outside their knots."""
        knots = self.knots[:, None]
        if not self.bends:
            return values[None]
        beyond = np.maximum(values - knots, 0)
        cubes = beyond * beyond * beyond
        first = (cubes[1:] - cubes[:-1]) / (knots[1:] - knots[:-1])
        return np.concatenate([values[None], (first[1:] - first[:-1]) / (knots[2:] - knots[:-2])])


class Terms(NamedTuple):
    """A spline for each coordinate, or for none, and the products that a search added."""

    splines: Sequence[Spline] = ()
    products: Sequence[Term] = ()

    def moved(self, column: int, knot: float, to: float) -> "Terms":
        """With every step at this knot moved."""
        old = Shape.STEP, column, knot
        products = [
            tuple(factor._replace(knot=to) if factor[:3] == old else factor for factor in term)
            for term in self.products
        ]
        return self._replace(products=products)

    def __call__(self, z: Inputs) -> Array:
        """[feature, row]."""
        curves = (spline(z.coordinates[:, k]) for k, spline in enumerate(self.splines))
        return np.concatenate([*curves, term_values(self.products, z)])
