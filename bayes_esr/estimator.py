"""The search as a scikit-learn regressor."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from bayes_esr.likelihoods import Function, Gaussian, Likelihood
from bayes_esr.likelihoods.arrays import (
    Points,
    as_errors,
    as_floats,
    as_variables,
    check_aligned,
    column_names,
    refuse_dates,
)
from bayes_esr.likelihoods.binning import MOST_UNBINNED, bin_rows
from bayes_esr.likelihoods.function import columns_in
from bayes_esr.likelihoods.gaussian import NOISE_FLOOR
from bayes_esr.likelihoods.surrogates import Binned
from bayes_esr.likelihoods.units import given_unit, standard_unit
from bayes_esr.scoring import FunctionPrior
from bayes_esr.verbs import Operators, search

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data
except ImportError as error:
    raise ImportError('SymbolicRegressor needs scikit-learn: pip install "bayes-esr[sklearn]".') from error

# For check_estimator(..., expected_failed_checks=).
INAPPLICABLE_CHECKS = {
    "check_sample_weight_equivalence_on_dense_data": (
        "Weights are relative precisions. A repeated row is more evidence than a precise one, so it can favour a "
        "longer formula. The check's 30 features are also beyond the limit on variables."
    ),
}


class WeightedGaussian(Gaussian):
    """Errors known up to a factor: row i has noise / sqrt(weights[i]), with the weights scaled to a mean of 1."""

    data_fields = ("relative",)
    row_arrays = (*Gaussian.row_arrays, "relative")

    def __init__(self, x: Points, y: np.ndarray, weights: np.ndarray) -> None:
        super().__init__(x, y)
        weights = weights / weights.max()
        self.relative = np.sqrt(weights.mean() / weights)

    def _deviations(self, f: Function, nuisance: Mapping[str, Any]) -> tuple[list[tuple[Array, Any]], dict[str, Array]]:
        deviation = self.expected(f, nuisance) - self.y
        noise = nuisance.get("noise")
        if noise is None:
            noise = self._best_extra(deviation / self.relative, jnp.asarray(self.sigma))
        return [(deviation, noise * self.relative)], {"noise": noise}

    def stand_in(self) -> Likelihood | None:
        if len(self.x) <= MOST_UNBINNED:
            return None
        weights = (self.nuisance["noise"].start * self.relative) ** -2
        return Binned(self, bin_rows(self.x, self.y, weights), self.y, weights, floor=NOISE_FLOOR)

    def simulate(self, f: Function, random: np.random.Generator, **nuisance: Any) -> Likelihood:
        return super().simulate(f, random, noise=nuisance["noise"] * self.relative)  # type: ignore[arg-type]


class SymbolicRegressor(RegressorMixin, BaseEstimator):
    """Exhaustive symbolic regression. The settings that are not listed here are those of `search`.

    Args:
        average: predict the mean over all functions, weighted as in `Results.predict`, rather than the best one.
        random_state: the search's seed.

    Attributes:
        results_: the whole ranking.
        model_, formula_: the best function, and its text. Variables take the columns' names.
        noise_: the fitted error of a row of average weight; None if `sigma` was given.
        y_unit_: the astropy unit of the predictions, as text; None if y had none.
    """

    def __init__(
        self,
        operators: Operators = "core",
        max_complexity: int = 7,
        *,
        criterion: str = "mdl",
        function_prior: FunctionPrior | None = None,
        parameter_prior: Any = None,
        snap: bool = True,
        max_parameters: int | None = None,
        average: bool = False,
        random_state: int | np.random.RandomState | None = 0,
        progress: bool = False,
    ) -> None:
        self.operators = operators
        self.max_complexity = max_complexity
        self.criterion = criterion
        self.function_prior = function_prior
        self.parameter_prior = parameter_prior
        self.snap = snap
        self.max_parameters = max_parameters
        self.average = average
        self.random_state = random_state
        self.progress = progress

    def fit(
        self, X: Points, y: ArrayLike, sample_weight: ArrayLike | None = None, sigma: ArrayLike | None = None
    ) -> Self:
        """Search, with the noise level fitted unless `sigma` gives it.

        Args:
            sample_weight: each row's precision, 1 / error^2, up to a common factor. 0 leaves a row out.
            sigma: error bars that are known outright, or one for all rows.
        """
        check_aligned(X=X, y=y, sample_weight=sample_weight, sigma=sigma)
        refuse_dates("X", X)
        refuse_dates("y", y)
        units: tuple[str | None, ...] = ()
        if _is_from_astropy(X):
            names, points, units = as_variables(X)
            X = _frame(names, points) if column_names(X) else points
        given, y_unit = given_unit(y), standard_unit(y)
        y = y if given is None else as_floats("y", y, y_unit)
        points, values = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2)
        sigma = None if sigma is None else as_errors("sigma", sigma, len(values), of=given, unit=y_unit)
        likelihood = self._likelihood(points, values, sample_weight, sigma)
        likelihood.units, likelihood.y_unit = units, y_unit
        self.y_unit_ = y_unit
        options = self.get_params(deep=False)
        del options["average"]
        state = options.pop("random_state")
        seed = state if isinstance(state, Integral) else check_random_state(state).randint(2**31 - 1)
        self.results_ = search(likelihood, seed=int(seed), **options)
        self.model_ = self.results_.best
        self.formula_, self.noise_ = self.model_.formula, self.model_.nuisance.get("noise")
        return self

    def _likelihood(
        self, X: np.ndarray, y: np.ndarray, sample_weight: ArrayLike | None, sigma: np.ndarray | None
    ) -> Gaussian:
        if sample_weight is None:
            return Gaussian(self._variables(X), y, sigma)
        if sigma is not None:
            raise ValueError("Give sigma or sample_weight, not both: each says how precise the rows are.")
        weights = as_errors("sample_weight", _plain_weights(sample_weight), len(y), allow_zero=True)
        kept = weights > 0
        if not kept.any():
            raise ValueError("Every sample_weight is zero. At least one must be positive.")
        x, y, weights = self._variables(X[kept]), y[kept], weights[kept]
        return WeightedGaussian(x, y, weights) if np.ptp(weights) else Gaussian(x, y)

    def _variables(self, X: np.ndarray) -> Points:
        return dict(zip(self.feature_names_in_, X.T)) if hasattr(self, "feature_names_in_") else X

    def predict(self, X: Any, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Return the prediction, which is NaN where the formula is undefined. Named columns may come in any order.

        With `return_std`, also return the root-mean-square distance of the true curve from it, over all functions
        and their parameters. For the spread of a new measurement, add `noise_` in quadrature.
        """
        check_is_fitted(self, "results_")
        refuse_dates("X", X)
        names = list(getattr(self, "feature_names_in_", []))
        if _is_from_astropy(X):
            points = np.column_stack(columns_in(self.model_.domain, X))
            X = _frame(names, points) if names else points
        if names and hasattr(X, "columns") and len(X.columns) == len(names) and set(X.columns) == set(names):
            X = X[names]
        X = validate_data(self, X, dtype=np.float64, reset=False)
        if not (self.average or return_std):
            return self.model_.predict(X)
        band = self.results_.predict(X)
        centre = band.mean if self.average else self.model_.predict(X)
        return (centre, np.hypot(band.std, band.mean - centre)) if return_std else centre

    def score(self, X: Points, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the coefficient of determination, R^2, with y converted to the unit of the fit."""
        check_is_fitted(self, "results_")
        check_aligned(X=X, y=y, sample_weight=sample_weight)
        y = y if given_unit(y) is None else as_floats("y", y, self.y_unit_)
        return super().score(X, y, None if sample_weight is None else _plain_weights(sample_weight))


def _is_from_astropy(X: Any) -> bool:
    """Return whether X is an astropy table or has astropy units, which scikit-learn would drop."""
    columns = X.values() if isinstance(X, Mapping) else [X]
    return hasattr(X, "colnames") or any(given_unit(column) is not None for column in columns)


def _frame(names: Sequence[str], points: np.ndarray) -> Any:
    import pandas as pd

    return pd.DataFrame(points, columns=list(names))


def _plain_weights(weights: ArrayLike) -> np.ndarray:
    """Return the weights as plain numbers. They are relative, so any one unit will do."""
    unit = given_unit(weights)
    return np.asanyarray(weights) if unit is None else as_floats("sample_weight", weights, unit)
