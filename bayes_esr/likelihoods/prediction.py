"""From the function to the expected value of each row of a table."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import cached_property, partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_esr.likelihoods.function import Function
from bayes_esr.likelihoods.protocol import Likelihood, Panel

_MOST_PADDED = 4096  # rows; beyond this, compiling is a small part of the work


def _link(predict: Any, keywords: tuple[str, ...], values: Array, nuisance: Mapping[str, Any]) -> Array:
    """What a pointwise `predict` does to the function's values."""
    return values if predict is None else predict(lambda *_: values, **{name: nuisance[name] for name in keywords})


class Tabular(Likelihood):
    """Rows of data whose expected values are ``predict(f, **nuisance)``, or simply f(x).

    Attributes:
        real: how many rows of data each row stands for: 1, or 0 for padding.
    """

    row_arrays: tuple[str, ...] = ()  # the attributes that have an entry for each row, unless they are None

    def __init__(self, x: Any, predict: Callable[..., Array] | None, nuisance: Mapping[str, Any] | None) -> None:
        super().__init__(x, nuisance)
        if predict is not None and not callable(predict):
            raise ValueError(f"predict must be a function of f, such as lambda f: f(x), got {predict!r}.")
        if predict is None and self.nuisance:
            raise ValueError("nuisance needs a predict function that takes the nuisances as keywords.")
        self.predict, self.predict_keywords = predict, tuple(self.nuisance)
        self.link = partial(_link, predict, self.predict_keywords)
        self.real = np.ones(len(self.x))

    def expected(self, f: Function, nuisance: Mapping[str, Any], points: Any = None) -> Array:
        """At the data, or at other `points` if the prediction is pointwise."""
        if points is None and self.points is None:
            assert self.predict is not None
            values = jnp.asarray(self.predict(f, **{name: nuisance[name] for name in self.predict_keywords}))
            if values.shape not in ((len(self.x),), (len(self.x), 1)):
                raise ValueError(f"predict must return one value a row, shape ({len(self.x)},), got {values.shape}.")
            return values.reshape(-1)
        return self.link(f(self.points if points is None else points), nuisance)

    @cached_property
    def points(self) -> np.ndarray | None:
        """Where f is evaluated, if `predict` treats every row alike, as sqrt(f(x)) does and x*f(x) does not.

        Such rows can be binned or padded. It is found by trial: rows taken in another number and order must
        give the same predictions.
        """
        if self.predict is None:
            return self.x
        rows, starts = len(self.x), {name: spec.start for name, spec in self.nuisance.items()}
        values, order = np.linspace(0.6, 1.7, rows), np.arange(rows + 1)[::-1] % rows
        calls = []

        def record(*columns: Array) -> Array:
            calls.append(np.stack(columns, axis=-1))
            return jnp.asarray(values)

        with jax.enable_x64(True):
            try:
                whole = self.predict(Function(record, self.variables), **{n: starts[n] for n in self.predict_keywords})
                again = self.link(jnp.asarray(values[order]), starts)
            except (
                TypeError,
                ValueError,
                AttributeError,
                IndexError,
            ):  # the plug-in check reports real faults
                return None
        alike = np.shape(whole) == (rows,) and np.shape(again) == (rows + 1,)
        if not (alike and len(calls) == 1 and calls[0].shape == self.x.shape and np.isfinite(whole).all()):
            return None
        return calls[0] if np.allclose(np.asarray(whole)[order], again, rtol=1e-12, atol=0) and self._still() else None

    def _still(self) -> bool:
        """Whether the points at which f is evaluated are independent of the nuisances."""
        predict, seen = self.predict, []
        if predict is None or not self.predict_keywords:
            return True

        def record(*points: Any) -> Array:
            seen.extend(jax.tree.leaves(points))
            return jnp.ones(len(self.x))

        starts = {name: self.nuisance[name].start for name in self.predict_keywords}
        with jax.enable_x64(True):
            jax.jvp(lambda nuisance: predict(record, **nuisance), (starts,), (starts,))
        return not any(isinstance(points, jax.core.Tracer) for points in seen)

    def _panel(self, y: np.ndarray, errors: np.ndarray | None) -> Panel:
        """Against the first variable."""
        smooth = len(self.variables) == 1 and self.points is not None and np.array_equal(self.points, self.x)

        def curve(f: Function, x: np.ndarray, **nuisance: Any) -> Array:
            return self.expected(f, nuisance, x if smooth else None)

        return Panel(self.x[:, 0], y, errors, curve, self.variables[0], smooth=smooth)

    def padded(self) -> Self:
        rows = len(self.x)
        if self.points is None or rows > _MOST_PADDED:
            return self
        step = max(16, 2 ** (rows.bit_length() - 2))
        total = -(-rows // step) * step
        twin, index = copy(self), np.arange(total) % rows
        for name in ("x", "points", *self.row_arrays):
            if getattr(self, name) is not None:
                setattr(twin, name, getattr(self, name)[index])
        twin.real = np.pad(self.real, (0, total - rows))
        return twin
