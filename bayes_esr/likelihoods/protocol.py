"""What the search needs from a likelihood, and the sum of two."""

from collections.abc import Callable, Mapping
from functools import cached_property, wraps
from itertools import combinations
from types import FunctionType, MappingProxyType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_esr.likelihoods.arrays import as_variables
from bayes_esr.likelihoods.function import Function
from bayes_esr.likelihoods.nuisance import Nuisance
from bayes_esr.likelihoods.units import are_convertible, are_equal
from bayes_esr.limits import check_whole_numbers


class Residuals(NamedTuple):
    """log L = log_norm - sum(whitened**2) / 2.

    `profile` holds the values that were used for the nuisances marked as profiled. The fitter leaves those
    out of the call, and the likelihood then takes their best values for this function.
    """

    whitened: Array
    log_norm: Any = 0.0
    profile: Mapping[str, Array] = MappingProxyType({})

    @property
    def log_prob(self) -> Array:
        return self.log_norm - jnp.sum(self.whitened**2) / 2


class Panel(NamedTuple):
    """Data as a figure shows them. ``curve(f, x, **nuisance)`` is the model on the same axes.

    `curve` accepts any x in the data's range if `smooth`, and otherwise only the data's own.
    """

    x: np.ndarray
    y: np.ndarray
    errors: np.ndarray | None
    curve: Callable[..., Array]
    x_label: str = "x"
    y_label: str = "y"
    smooth: bool = True
    log_axes: str = ""  # holds "x", "y", both or neither
    x_unit: str | None = None  # to which a figure converts the positions that it is given


def knowing_units(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a likelihood's method so that its f converts any astropy quantity to the units of the likelihood's x."""

    @wraps(method)
    def wrapped(self: "Likelihood", f: Function, /, *args: Any, **keywords: Any) -> Any:
        return method(
            self, f.with_units(self.units) if self.units and isinstance(f, Function) else f, *args, **keywords
        )

    return wrapped


class Likelihood:
    """The probability of the data, given a function.

    A subclass passes `x` and its nuisances' priors to ``__init__``, and writes either `residuals`, for the
    least-squares fast path, or `log_prob`. Both are handed the function itself, with the nuisances as
    keywords, and must be written in JAX. The other methods are optional.

    Attributes:
        variables: their names.
        x: shape (rows, variables); the points at which the function is evaluated, or a sample of them.
        units: of the variables, as in `Domain`.
        y_unit: of the measurements, if they have one.
        measures_f: whether the measurements are of f itself, which then has their unit.
        sources: words for the measurements that it holds, such as "the Union3 supernovae". Two likelihoods that
            have any in common cannot be added.
        work: the cost of one evaluation, in values of f. Set it only if f is called inside a JAX loop,
            where the calls cannot be counted.
    """

    work: float | None = None
    units: tuple[str | None, ...] = ()
    y_unit: str | None = None
    measures_f = False
    sources: frozenset[str] = frozenset()
    _n_data: int | None = None

    def __init_subclass__(cls) -> None:
        for name in ("residuals", "log_prob", "pointwise_log_prob", "chi_squared", "simulate"):
            if isinstance(vars(cls).get(name), FunctionType):
                setattr(cls, name, knowing_units(vars(cls)[name]))

    def __init__(self, x: Any, nuisance: Mapping[str, Any] | None = None) -> None:
        self.variables, self.x, self.units = as_variables(x)
        if nuisance is not None and not isinstance(nuisance, Mapping):
            raise ValueError(f"nuisance must map names to NumPyro priors, got {type(nuisance).__name__}.")
        self.nuisance = {name: Nuisance.of(name, prior) for name, prior in (nuisance or {}).items()}

    @property
    def n_data(self) -> int:
        """The number of measurements. Unless it is set, it is the length of `x`."""
        return len(self.x) if self._n_data is None else self._n_data

    @n_data.setter
    def n_data(self, count: int) -> None:
        check_whole_numbers(n_data=(count, 1))
        self._n_data = int(count)

    @cached_property
    def counts_its_data(self) -> bool:
        """Whether `n_data` was set, or there is a residual for each row of `x`.

        Otherwise `x` may be a mere sample of points, and no score may rest on its length.
        """
        if self._n_data is not None or type(self).n_data is not Likelihood.n_data:
            return True

        def whitened(scale: Array, nuisance: dict[str, Any]) -> Array:
            f = Function(lambda *columns: scale * sum(columns), self.variables)
            return evaluate_likelihood(self, f, nuisance).whitened

        starts = {name: np.float64(spec.start) for name, spec in self.nuisance.items()}
        with jax.enable_x64(True):
            return self.is_least_squares and jax.eval_shape(whitened, np.float64(1), starts).size == len(self.x)

    @property
    def is_least_squares(self) -> bool:
        return type(self).residuals is not Likelihood.residuals

    def residuals(self, f: Function, **nuisance: Array) -> Residuals | None:
        """Whitened residuals, or None if the likelihood is not a sum of squares."""
        return None

    def log_prob(self, f: Function, **nuisance: Array) -> Array:
        """The normalised log-likelihood."""
        residuals = self.residuals(f, **nuisance)
        if residuals is None:
            raise ValueError(f"{type(self).__name__} must define residuals or log_prob.")
        return residuals.log_prob

    def pointwise_log_prob(self, f: Function, **nuisance: Array) -> Array | None:
        """One term of `log_prob` for each measurement, or None if they are not independent."""
        return None

    def chi_squared(self, f: Function, **nuisance: Array) -> Array | None:
        """A statistic that for the true function follows a chi-squared law on `n_data`, if there is one."""
        return None

    def stand_in(self) -> "Likelihood | None":
        """A cheap approximation, up to a constant, on which every function is screened."""
        return None

    def padded(self) -> "Likelihood":
        """An equal likelihood whose arrays have standard sizes, so that compiled code serves other data too."""
        return self

    def sketch(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Points (n, variables) and rough values (n,) of the function itself, if the data show them."""
        return None

    def sketch_errors(self) -> np.ndarray | None:
        """Return the positive errors (n,) of the values that `sketch` gives, or None if they are not known."""
        return None

    def simulate(self, f: Function, random: np.random.Generator, **nuisance: float) -> "Likelihood":
        """The same likelihood, with data drawn from the function."""
        raise ValueError(f"{type(self).__name__} does not say how its data are drawn, so it has no mock data.")

    def panels(self) -> list[Panel]:
        """The data, for figures."""
        return []

    def __getstate__(self) -> dict[str, Any]:
        """Compiled fitters, which `fitter_for` keeps here, belong to this object and not to its copies."""
        return {name: value for name, value in vars(self).items() if name != "_fitters"}

    def __add__(self, other: "Likelihood") -> "Likelihood":
        return Joint(self, other) if isinstance(other, Likelihood) else NotImplemented

    def __radd__(self, other: int) -> "Likelihood":
        return self if other == 0 else NotImplemented  # so that sum() works


def evaluate_likelihood(likelihood: Likelihood, f: Function, nuisance: Mapping[str, Array]) -> Residuals:
    """Any likelihood as residuals: one that is no sum of squares has none, and log_norm is all of log L."""
    residuals = likelihood.residuals(f, **nuisance)
    return Residuals(jnp.zeros(0), likelihood.log_prob(f, **nuisance)) if residuals is None else residuals


def _own(part: Likelihood, nuisance: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in nuisance.items() if name in part.nuisance}


def _check_summable(one: Likelihood, other: Likelihood) -> None:
    """Raise ValueError unless the two are independent, and mean the same by x and by f."""
    if shared := sorted(one.sources & other.sources):
        raise ValueError(
            f"Both likelihoods hold {' and '.join(shared)}, so their sum would count those twice. Use only one."
        )
    pairs = list(zip(one.variables, one.units, other.units))
    ours, theirs = one.y_unit, other.y_unit
    # Through their predict functions, two data sets may well measure things of different kinds.
    if ours and theirs and ours != theirs and (one.measures_f and other.measures_f or are_convertible(ours, theirs)):
        pairs.append(("y", ours, theirs))
    for name, ours, theirs in pairs:
        if ours and theirs and ours != theirs and not are_equal(ours, theirs):
            raise ValueError(
                f"One likelihood has {name} in {ours} and another in {theirs}, but one function must explain both. "
                f'Give both the same unit, as with .to("{ours}").'
            )


class Joint(Likelihood):
    """Independent data sets that one function must explain. Nuisances of the same name are shared."""

    def __init__(self, *parts: Likelihood) -> None:
        self.parts: tuple[Likelihood, ...] = tuple(p for part in parts for p in getattr(part, "parts", (part,)))
        names = self.parts[0].variables
        for part in self.parts:
            if part.variables != names:
                raise ValueError(f"Joint likelihoods need the same variables, got {names} and {part.variables}.")
        for one, other in combinations(self.parts, 2):
            _check_summable(one, other)
        shared: dict[str, Nuisance] = {}
        for part in self.parts:
            for name, spec in part.nuisance.items():
                shared[name] = shared[name].shared_with(name, spec) if name in shared else spec
        super().__init__(dict(zip(names, np.concatenate([part.x for part in self.parts]).T)), shared)
        self.n_data = sum(part.n_data for part in self.parts)
        stated = [part.units for part in self.parts if part.units]
        self.units = tuple(next(filter(None, units), None) for units in zip(*stated))
        self.y_unit = next((part.y_unit for part in self.parts if part.measures_f and part.y_unit), None)
        self.measures_f = self.y_unit is not None
        self.sources = frozenset().union(*(part.sources for part in self.parts))

    @cached_property
    def counts_its_data(self) -> bool:
        return all(part.counts_its_data for part in self.parts)

    @property
    def is_least_squares(self) -> bool:
        return all(part.is_least_squares for part in self.parts)

    def residuals(self, f: Function, **nuisance: Array) -> Residuals:
        each = [evaluate_likelihood(part, f, _own(part, nuisance)) for part in self.parts]
        return Residuals(
            jnp.concatenate([part.whitened for part in each]),
            sum(part.log_norm for part in each),
            {name: value for part in each for name, value in part.profile.items()},
        )

    def pointwise_log_prob(self, f: Function, **nuisance: Array) -> Array | None:
        each: list[Any] = [part.pointwise_log_prob(f, **_own(part, nuisance)) for part in self.parts]
        return None if any(terms is None for terms in each) else jnp.concatenate(each)

    def chi_squared(self, f: Function, **nuisance: Array) -> Array | None:
        each: list[Any] = [part.chi_squared(f, **_own(part, nuisance)) for part in self.parts]
        return None if any(term is None for term in each) else jnp.sum(jnp.array(each))

    def stand_in(self) -> Likelihood | None:
        each = [part.stand_in() for part in self.parts]
        return Joint(*(small or part for small, part in zip(each, self.parts))) if any(each) else None

    def padded(self) -> Likelihood:
        return Joint(*(part.padded() for part in self.parts))

    def sketch(self) -> tuple[np.ndarray, np.ndarray] | None:
        known = [sketch for part in self.parts if (sketch := part.sketch()) is not None]
        return (np.concatenate([x for x, _ in known]), np.concatenate([y for _, y in known])) if known else None

    def sketch_errors(self) -> np.ndarray | None:
        each = [part.sketch_errors() for part in self.parts if part.sketch() is not None]
        known = [errors for errors in each if errors is not None]
        return np.concatenate(known) if known and len(known) == len(each) else None

    def simulate(self, f: Function, random: np.random.Generator, **nuisance: float) -> Likelihood:
        return Joint(*(part.simulate(f, random, **_own(part, nuisance)) for part in self.parts))

    def panels(self) -> list[Panel]:
        def own(part: Likelihood, curve: Callable[..., Array]) -> Callable[..., Array]:
            return lambda f, x, **nuisance: curve(f, x, **_own(part, nuisance))

        return [panel._replace(curve=own(part, panel.curve)) for part in self.parts for panel in part.panels()]
