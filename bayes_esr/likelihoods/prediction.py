"""The base of likelihoods for a table, which takes the function to the expected value of each row."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_esr.likelihoods.arrays import Points
from bayes_esr.likelihoods.function import Function
from bayes_esr.likelihoods.nuisance import Priors
from bayes_esr.likelihoods.pointwise import Link, pointwise_points
from bayes_esr.likelihoods.protocol import Likelihood, Panel, knowing_units
from bayes_esr.likelihoods.structure import Structure
from bayes_esr.likelihoods.units import label

_MOST_PADDED = 4096  # rows; beyond this, compiling is a small part of the work


class Tabular(Likelihood):
    """Rows of data whose expected values are ``predict(f, **nuisance)``, or simply f(x).

    Attributes:
        multiplicity: how many rows of data each row stands for. It is 1, or 0 for padding, or more in a surrogate.
        link: takes values of f and the nuisances to expected values, if `points` is not None.
        row_arrays: the attributes that have an entry for each row, unless they are None. A subclass counts as
            pointwise, and is padded, only if it lists them itself.
    """

    data_fields: ClassVar[tuple[str, ...]] = ("multiplicity", "_points")
    row_arrays: ClassVar[tuple[str, ...]] = ()
    _points: np.ndarray | None = None

    def __init__(self, x: Points, predict: Callable[..., Array] | None, nuisance: Priors | None) -> None:
        super().__init__(x, nuisance)
        if predict is not None and not callable(predict):
            raise ValueError(f"predict must be a function of f, such as lambda f: f(x), got {predict!r}.")
        if predict is None and self.nuisance:
            raise ValueError("nuisance needs a predict function that takes the nuisances as keywords.")
        self.predict, self.predict_keywords = predict, tuple(self.nuisance)
        self.link = Link(predict, self.predict_keywords, self.variables, self.units)
        self.n_data, self.multiplicity, self.measures_f = len(self.x), np.ones(len(self.x)), predict is None

    def _find_structure(self) -> Structure:
        pointwise = "row_arrays" in vars(type(self)) and self.points is not None
        return Structure(least_squares=True, pointwise=pointwise, independent_rows=True, counts_its_data=True)

    @knowing_units
    def expected(self, f: Function, nuisance: Mapping[str, Any], points: np.ndarray | None = None) -> Array:
        """Return the expected values at the data, or at other `points` if the prediction is pointwise."""
        points = self._points if points is None else points
        if points is not None or self.predict is None:
            return self.link(f(self.x if points is None else points), nuisance)
        values = jnp.asarray(self.predict(f, **{name: nuisance[name] for name in self.predict_keywords}))
        if values.shape not in ((len(self.x),), (len(self.x), 1)):
            raise ValueError(f"predict must return one value a row, shape ({len(self.x)},), got {values.shape}.")
        return values.reshape(-1)

    @property
    def points(self) -> np.ndarray | None:
        """The points at which f is evaluated, if `predict` provably treats every row alike, and otherwise None.

        sqrt(f(x)) does so, and x*f(x) does not. Such rows can be binned or padded. The proof is made afresh each time,
        since the data that `predict` closes over may change. Only a copy with other rows has its points set.
        """
        if self._points is not None:
            return self._points
        if self.predict is None:
            return self.x
        return pointwise_points(self.predict, self.predict_keywords, self.variables, self.units, len(self.x))

    def _is_smooth(self) -> bool:
        """Return whether the prediction is a pointwise function of f at the table's own x."""
        points = self.points
        # A traced x cannot be compared, but it was when the likelihood was made.
        return points is not None and (isinstance(self.x, jax.core.Tracer) or np.array_equal(points, self.x))

    def _panel(self, y: np.ndarray, errors: np.ndarray | None) -> Panel:
        """Return the panel that shows the data against the first variable."""
        smooth, unit = len(self.variables) == 1 and self._is_smooth(), self.units[0] if self.units else None

        def curve(f: Function, x: np.ndarray, **nuisance: Any) -> Array:
            return self.expected(f, nuisance, x if smooth else None)

        labels = label(self.variables[0], unit), label("y", self.y_unit)
        return Panel(self.x[:, 0], y, errors, curve, *labels, smooth=smooth, x_unit=unit)

    def padded(self) -> Self:
        rows = len(self.x)
        if rows > _MOST_PADDED or "row_arrays" not in vars(type(self)) or (points := self.points) is None:
            return self
        step = max(16, 2 ** (rows.bit_length() - 2))
        total = -(-rows // step) * step
        index = np.arange(total) % rows
        arrays = {name: array[index] for name in ("x", *self.row_arrays) if (array := getattr(self, name)) is not None}
        multiplicity = np.pad(self.multiplicity, (0, total - rows))
        return super().replace(**arrays, _points=points[index], multiplicity=multiplicity)
