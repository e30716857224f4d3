"""Single-field slow-roll inflation: x is the field and V = 1e-9 f(x), in reduced Planck units.

The likelihood is that of Sousa, Bartlett, Desmond & Ferreira (arXiv 2310.16786).
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayes_esr.astro.trajectories import COARSE, FINE, Pivot, best_pivot
from bayes_esr.backend.program_batch import ProgramBatch
from bayes_esr.likelihoods import Function, Likelihood, Residuals, Structure, as_floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from bayes_esr import Model

STAROBINSKY = "a0*(1 - exp(-sqrt(2/3)*x))**2"
QUADRATIC = "a0*x**2"
QUARTIC = "a0*x**4"

_BOOKKEEPING = 8  # a coarse integration takes this many times as long as its few evaluations of f
_UNIT = 1e-9  # of the potential


class Observables(NamedTuple):
    """The predictions of a potential, which are all NaN if no trajectory inflates for long enough and then stops."""

    amplitude: Any  # (V / epsilon)^(1/4)
    n_s: Any
    r: Any
    phi_pivot: Any  # the field when the observed scales left the horizon
    phi_end: Any
    field_range: Any  # the distance between those two
    energy_scale: Any  # V^(1/4) at the pivot

    @classmethod
    def at(cls, pivot: Pivot) -> "Observables":
        """Return n_s = 1 - 6 epsilon + 2 eta and r = 16 epsilon, with u = V'/V, epsilon = u^2/2 and eta = u' + u^2."""
        epsilon, eta = pivot.slope**2 / 2, pivot.bend + pivot.slope**2
        energy = jnp.sqrt(jnp.sqrt(_UNIT * pivot.height))
        amplitude = energy * 2**0.25 / jnp.sqrt(pivot.slope)
        distance = jnp.abs(pivot.field - pivot.end)
        return cls(amplitude, 1 - 6 * epsilon + 2 * eta, 16 * epsilon, pivot.field, pivot.end, distance, energy)


def inflation(
    e_folds: float = 60,
    *,
    amplitude: Sequence[float] = (0.027, 0.0027),
    n_s: Sequence[float] = (0.9649, 0.0042),
    r: Sequence[float] = (0.0, 0.014),
    max_field: float = 100,
) -> "SlowRoll":
    """Return the likelihood of a potential. The field may roll either way, and the best-fitting trajectory counts.

    Args:
        e_folds: from the pivot, where the observables are taken, to the end of inflation at epsilon = 1.
        amplitude, n_s, r: each a (mean, error). The amplitude is (V / epsilon)^(1/4).
        max_field: inflation must end within this distance of x = 0.
    """
    numbers, pairs = [], []
    for name, value in (("e_folds", e_folds), ("max_field", max_field)):
        numbers.append(as_floats(name, value))
        if numbers[-1].shape != () or numbers[-1] <= 0:
            raise ValueError(f"{name} must be a positive number, got {value!r}.")
    for name, pair in (("amplitude", amplitude), ("n_s", n_s), ("r", r)):
        pairs.append(as_floats(name, pair))
        if pairs[-1].shape != (2,) or pairs[-1][1] <= 0:
            raise ValueError(f"{name} must be (mean, error) with a positive error, got {pair!r}.")
    means, errors = np.array(pairs).T
    return SlowRoll(float(numbers[0]), means, errors, float(numbers[1]))


class SlowRoll(Likelihood):
    """A product of three Gaussians, in the amplitude, n_s and r, in that order. Build one with `inflation`."""

    data_fields = ("means", "errors")
    structure = Structure(least_squares=True, independent_rows=True, counts_its_data=True)

    def __init__(
        self, e_folds: float, means: np.ndarray, errors: np.ndarray, max_field: float, is_surrogate: bool = False
    ) -> None:
        fields = np.geomspace(0.1, 20, 32)  # typical values, at which potentials are compared with each other
        super().__init__(np.concatenate([-fields[::-1], fields]))
        self.e_folds, self.means, self.errors, self.max_field = e_folds, means, errors, max_field
        self.n_data, self.is_surrogate = len(means), is_surrogate
        self.work = _BOOKKEEPING * COARSE.points if is_surrogate else FINE.points

    def observables(self, f: Function) -> Observables:
        """Return the observables of the best trajectory, in JAX, for `derived` or for a likelihood of your own."""

        def cost(pivot: Pivot) -> Array:
            return jnp.sum(self._whitened(Observables.at(pivot)) ** 2, axis=-1)

        resolution = COARSE if self.is_surrogate and f.has_parameters else FINE
        return Observables.at(best_pivot(f, self.e_folds, self.max_field, cost, resolution))

    def _whitened(self, predicted: Observables) -> Array:
        return (jnp.stack(predicted[:3], axis=-1) - self.means) / self.errors

    @property
    def _log_norms(self) -> np.ndarray:
        return -self.errors.__array_namespace__().log(2 * np.pi * self.errors**2) / 2  # in JAX if the data are traced

    def residuals(self, f: Function, **nuisance: Array) -> Residuals:
        return Residuals(self._whitened(self.observables(f)), self._log_norms.sum())

    def pointwise_log_prob(self, f: Function, **nuisance: Array) -> Array:
        return self._log_norms - self.residuals(f).whitened ** 2 / 2

    def chi_squared(self, f: Function, **nuisance: Array) -> Array:
        return jnp.sum(self.residuals(f).whitened ** 2)

    def stand_in(self) -> Likelihood | None:
        return (
            None
            if self.is_surrogate
            else SlowRoll(self.e_folds, self.means, self.errors, self.max_field, is_surrogate=True)
        )

    def sketch(self) -> tuple[np.ndarray, np.ndarray]:
        """Guess V = amplitude^4 r / 16 everywhere, since the pivot is unknown. r is seldom far below its error."""
        ratios = np.resize(np.geomspace(1e-3, 3, 7), len(self.x)) * (abs(self.means[2]) + self.errors[2])
        return self.x, self.means[0] ** 4 * ratios / 16 / _UNIT

    def simulate(self, f: Function, random: np.random.Generator, **nuisance: float) -> "SlowRoll":
        predicted = self._checked(jax.jit(lambda: self.observables(f))())
        return self.replace(means=random.normal(predicted[:3], self.errors))

    def _checked(self, found: Observables) -> Observables:
        if np.isnan(found.n_s):
            raise ValueError(f"This potential has no trajectory that inflates for {self.e_folds:g} e-folds and ends.")
        return Observables(*map(float, found))


def observables(model: "Model") -> Observables:
    """Return n_s, r, the field range and more, for a model that was fitted to `inflation`."""
    parts = getattr(model.likelihood, "parts", [model.likelihood])
    likelihood = next((part for part in parts if isinstance(part, SlowRoll)), None)
    if likelihood is None:
        raise ValueError(f"The model must be fitted to inflation(), not to a {type(model.likelihood).__name__}.")
    # Through the interpreter, so that one compilation serves every row of a table.
    analysis = model.analysis.including([model.tree])
    batch, theta = ProgramBatch([model.tree], analysis.fitter.alphabet), model.candidate.theta

    def kernel(program: Any, theta: Array) -> Observables:
        return likelihood.observables(batch.interpreter.function(program, theta, 0 * theta))

    found = analysis.fitter.run_compiled(("slow roll", batch.shape), kernel, batch.program(0), batch.padded(theta))
    return likelihood._checked(found)


def plot_potential(model: "Model", ax: "Axes | None" = None) -> "Axes":
    """Draw the potential, with the stretch from the pivot to the end of inflation marked."""
    import matplotlib.pyplot as plt

    found = observables(model)
    ax = ax or plt.subplots(layout="constrained")[1]
    low, high = sorted((found.phi_pivot, found.phi_end))
    rolled = np.linspace(found.phi_pivot, found.phi_end, 200)
    around = np.linspace(low - 0.35 * found.field_range, high + 0.35 * found.field_range, 800)
    heights, context = model.predict(rolled), model.predict(around)
    # Far outside the frame the line is broken, so that the two sides of a pole are not joined.
    ax.plot(around, np.where(np.abs(context) < 4 * heights[0], context, np.nan), color="0.55", linewidth=1.2)
    ax.axvspan(low, high, color="C0", alpha=0.08, linewidth=0)
    ax.plot(rolled, heights, color="C0", linewidth=2.5, label=f"slow roll, $\\Delta\\phi$ = {found.field_range:.3g}")
    ax.plot(rolled[0], heights[0], "o", color="C0", label=f"pivot: $n_s$ = {found.n_s:.4f}, $r$ = {found.r:.2g}")
    ax.plot(rolled[-1], heights[-1], "s", color="C3", label="end of inflation")
    ax.set(xlim=around[[0, -1]], ylim=(-0.05 * heights[0], 1.5 * heights[0]))
    ax.set(xlabel=r"$\phi$ [$M_\mathrm{Pl}$]", ylabel=r"$V$ [$10^{-9}\,M_\mathrm{Pl}^4$]")
    ax.set_title(model.formula, parse_math=False)
    ax.legend(frameon=False)
    return ax
