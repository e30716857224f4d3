"""From the function to the expected value of each row of a table."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_esr.likelihoods.function import Function
from bayes_esr.likelihoods.pointwise import link, pointwise_points
from bayes_esr.likelihoods.protocol import Likelihood, Panel, knowing_units
from bayes_esr.likelihoods.units import label

_MOST_PADDED = 4096  # rows; beyond this, compiling is a small part of the work


class Tabular(Likelihood):
    """Rows of data whose expected values are ``predict(f, **nuisance)``, or simply f(x).

    Attributes:
        real: how many rows of data each row stands for: 1, or 0 for padding.
        link: takes values of f and the nuisances to expected values, if `points` is not None.
        row_arrays: the attributes that have an entry for each row, unless they are None. A subclass is padded only
            if it lists them itself.
    """

    row_arrays: tuple[str, ...] = ()
    _points: np.ndarray | None = None

    def __init__(self, x: Any, predict: Callable[..., Array] | None, nuisance: Mapping[str, Any] | None) -> None:
        super().__init__(x, nuisance)
        if predict is not None and not callable(predict):
            raise ValueError(f"predict must be a function of f, such as lambda f: f(x), got {predict!r}.")
        if predict is None and self.nuisance:
            raise ValueError("nuisance needs a predict function that takes the nuisances as keywords.")
        self.predict, self.predict_keywords = predict, tuple(self.nuisance)
        self.link = partial(link, predict, self.predict_keywords, self.variables, self.units)
        self.n_data, self.real, self.measures_f = len(self.x), np.ones(len(self.x)), predict is None

    @knowing_units
    def expected(self, f: Function, nuisance: Mapping[str, Any], points: Any = None) -> Array:
        """At the data, or at other `points` if the prediction is pointwise."""
        points = self._points if points is None else points
        if points is not None or self.predict is None:
            return self.link(f(self.x if points is None else points), nuisance)
        values = jnp.asarray(self.predict(f, **{name: nuisance[name] for name in self.predict_keywords}))
        if values.shape not in ((len(self.x),), (len(self.x), 1)):
            raise ValueError(f"predict must return one value a row, shape ({len(self.x)},), got {values.shape}.")
        return values.reshape(-1)

    @property
    def points(self) -> np.ndarray | None:
        """Where f is evaluated, if `predict` provably treats every row alike, as sqrt(f(x)) does and x*f(x) does not.

        Such rows can be binned or padded. The proof is made afresh each time, since the data that `predict` closes
        over may change. Only a copy with other rows has its points set.
        """
        if self._points is not None:
            return self._points
        if self.predict is None:
            return self.x
        return pointwise_points(self.predict, self.predict_keywords, self.variables, self.units, len(self.x))

    @points.setter
    def points(self, points: np.ndarray) -> None:
        self._points = points

    def _is_smooth(self) -> bool:
        """Return whether the prediction is a pointwise function of f at the table's own x."""
        points = self.points
        return points is not None and np.array_equal(points, self.x)

    def _panel(self, y: np.ndarray, errors: np.ndarray | None) -> Panel:
        """Against the first variable."""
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
        twin, index = copy(self), np.arange(total) % rows
        for name in ("x", *self.row_arrays):
            if getattr(self, name) is not None:
                setattr(twin, name, getattr(self, name)[index])
        twin.points, twin.real = points[index], np.pad(self.real, (0, total - rows))
        return twin
