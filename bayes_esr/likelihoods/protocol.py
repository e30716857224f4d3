"""The interface that a search needs from a likelihood, and the sum of independent likelihoods."""

from collections.abc import Callable, Mapping
from copy import copy
from functools import cached_property, reduce, wraps
from itertools import combinations
from operator import and_
from types import FunctionType, MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_esr.likelihoods import pytrees
from bayes_esr.likelihoods.arrays import Points, as_variables
from bayes_esr.likelihoods.function import Function
from bayes_esr.likelihoods.nuisance import Nuisance, Priors
from bayes_esr.likelihoods.structure import Structure
from bayes_esr.likelihoods.units import are_convertible, are_equal
from bayes_esr.limits import check_whole_numbers
from bayes_esr.machine import double_precision


class Residuals(NamedTuple):
    """A log-likelihood in the form of least squares: log L = log_norm - sum(whitened^2) / 2.

    `profile` holds the values that were used for the nuisances marked as profiled. The fitter leaves those
    out of the call, and the likelihood then takes their best values for this function.
    """

    whitened: Array
    log_norm: Array | np.ndarray | float = 0.0
    profile: Mapping[str, Array] = MappingProxyType({})

    @property
    def log_prob(self) -> Array:
        return self.log_norm - jnp.sum(self.whitened**2) / 2


class Panel(NamedTuple):
    """One panel of a figure holds these data. ``curve(f, x, **nuisance)`` is the model on the same axes.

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
        work: the cost of one evaluation of the likelihood, as the number of points at which f could be evaluated
            in the same time. It sets the sizes of batches and the number of restarts. It is counted from a trace,
            so set it only if f is called inside a JAX loop, where the calls cannot be counted.
        data_fields: the attributes that hold its data. A class that lists them itself is a JAX pytree, with those
            of its bases and its own as children. Any other class is not.
    """

    data_fields: ClassVar[tuple[str, ...]] = ("x",)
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
        if "data_fields" in vars(cls):
            pytrees.register(cls)

    def __init__(self, x: Points, nuisance: Priors | None = None) -> None:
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
        vars(self).pop("_structure", None)

    @property
    def structure(self) -> Structure:
        """The properties on which a fit may rely. A subclass may set it, on the class or on an instance."""
        if "structure" in vars(self):
            return vars(self)["structure"]
        return self._structure

    @structure.setter
    def structure(self, structure: Structure) -> None:
        vars(self)["structure"] = structure

    @cached_property
    def _structure(self) -> Structure:
        """The structure if none was set. It is found once, and again for each copy."""
        return self._find_structure()

    def _find_structure(self) -> Structure:
        """Return what the methods of a subclass show. Nothing is assumed about its rows."""
        least_squares = type(self).residuals is not Likelihood.residuals
        is_stated = self._n_data is not None or type(self).n_data is not Likelihood.n_data
        is_counted = is_stated or (least_squares and self._has_a_residual_for_each_row())
        return Structure(least_squares=least_squares, counts_its_data=is_counted)

    def _has_a_residual_for_each_row(self) -> bool:
        def whitened(scale: Array, nuisance: dict[str, Any]) -> Array:
            f = Function(lambda *columns: scale * sum(columns), self.variables)
            return evaluate_likelihood(self, f, nuisance).whitened

        starts = {name: np.float64(spec.start) for name, spec in self.nuisance.items()}
        try:
            with double_precision():
                return jax.eval_shape(whitened, np.float64(1), starts).size == len(self.x)
        except (TypeError, AttributeError):  # `check_likelihood` meets the same fault, and names its fix
            return False

    @property
    def is_least_squares(self) -> bool:
        """Whether its structure is `least_squares`."""
        return structure_of(self).least_squares

    @property
    def counts_its_data(self) -> bool:
        """Whether its structure says that `n_data` is the number of measurements."""
        return structure_of(self).counts_its_data

    def replace(self, **changes: Any) -> Self:
        """Return a shallow copy with these attributes changed. The values are not checked, so they may be traced."""
        changed = copy(self)
        for name, value in changes.items():
            if not hasattr(self, name):
                raise ValueError(f"{type(self).__name__} has no attribute {name!r} to replace.")
            setattr(changed, name, value)
        return changed

    def residuals(self, f: Function, **nuisance: Array) -> Residuals | None:
        """Return the whitened residuals, or None if the likelihood is not a sum of squares."""
        return None

    def log_prob(self, f: Function, **nuisance: Array) -> Array:
        """Return the normalised log-likelihood."""
        residuals = self.residuals(f, **nuisance)
        if residuals is None:
            raise ValueError(f"{type(self).__name__} must define residuals or log_prob.")
        return residuals.log_prob

    def pointwise_log_prob(self, f: Function, **nuisance: Array) -> Array | None:
        """Return one term of `log_prob` for each measurement, or None if they are not independent."""
        return None

    def chi_squared(self, f: Function, **nuisance: Array) -> Array | None:
        """Return a statistic that for the true f is chi-squared on `n_data` degrees of freedom, if there is one."""
        return None

    def stand_in(self) -> "Likelihood | None":
        """Return a surrogate on which to screen every function: a cheap likelihood, right up to a constant."""
        return None

    def padded(self) -> "Likelihood":
        """Return an equal likelihood whose arrays have standard sizes, so that compiled code serves other data."""
        return self

    def sketch(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return points (n, variables) and an initial guess (n,) of f there, if the data show f itself."""
        return None

    def sketch_errors(self) -> np.ndarray | None:
        """Return the positive errors (n,) of the values that `sketch` gives, or None if they are not known."""
        return None

    def simulate(self, f: Function, random: np.random.Generator, **nuisance: float) -> "Likelihood":
        """Return the same likelihood, with data drawn from the function."""
        raise ValueError(f"{type(self).__name__} does not say how its data are drawn, so it has no mock data.")

    def panels(self) -> list[Panel]:
        """Return the data as figures show them."""
        return []

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes for a copy or a pickle, which finds its structure afresh."""
        return {name: value for name, value in vars(self).items() if name != "_structure"}

    def __add__(self, other: "Likelihood") -> "Likelihood":
        return Joint(self, other) if isinstance(other, Likelihood) else NotImplemented

    def __radd__(self, other: int) -> "Likelihood":
        return self if other == 0 else NotImplemented  # so that sum() works


def structure_of(likelihood: Likelihood) -> Structure:
    """Return a likelihood's structure, even if a subclass uses that name for something else, such as its data."""
    declared = likelihood.structure
    return declared if isinstance(declared, Structure) else likelihood._structure


def evaluate_likelihood(likelihood: Likelihood, f: Function, nuisance: Mapping[str, Array]) -> Residuals:
    """Return any likelihood as residuals. One that is no sum of squares has none, and its log_norm is log L."""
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
    """Independent data sets that one function must explain: log L is the sum of their log-likelihoods.

    Nuisances of the same name are shared.
    """

    data_fields = ("parts",)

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

    def _find_structure(self) -> Structure:
        return reduce(and_, map(structure_of, self.parts))

    def residuals(self, f: Function, **nuisance: Array) -> Residuals:
        each = [evaluate_likelihood(part, f, _own(part, nuisance)) for part in self.parts]
        return Residuals(
            jnp.concatenate([part.whitened for part in each]),
            sum(part.log_norm for part in each),
            {name: value for part in each for name, value in part.profile.items()},
        )

    def pointwise_log_prob(self, f: Function, **nuisance: Array) -> Array | None:
        each = [part.pointwise_log_prob(f, **_own(part, nuisance)) for part in self.parts]
        known = [terms for terms in each if terms is not None]
        return jnp.concatenate(known) if len(known) == len(each) else None

    def chi_squared(self, f: Function, **nuisance: Array) -> Array | None:
        each = [part.chi_squared(f, **_own(part, nuisance)) for part in self.parts]
        return None if any(term is None for term in each) else jnp.sum(jnp.array(each))

    def stand_in(self) -> Likelihood | None:
        each = [part.stand_in() for part in self.parts]
        return Joint(*(surrogate or part for surrogate, part in zip(each, self.parts))) if any(each) else None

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
