"""The one posterior density that NUTS and nested sampling explore, and that `laplace` approximates."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_esr.backend.program_batch import ProgramBatch
from bayes_esr.backend.programs import Programs
from bayes_esr.expressions import parameter_names, to_text
from bayes_esr.expressions.elementary import magnitude
from bayes_esr.fitting.optimum import Optimum
from bayes_esr.fitting.polishing import polish
from bayes_esr.fitting.uncertainty import uncertainties
from bayes_esr.inference.prior_maps import PriorMap
from bayes_esr.likelihoods import Function, Likelihood
from bayes_esr.machine import double_precision
from bayes_esr.scoring import Analysis, Candidate
from bayes_esr.scoring.laplace import Expansion
from bayes_esr.scoring.parameter_priors import natural_priors

_MISSED = 5  # nats below the best fit, beside one for each dimension, at which a run has not found its peak


def numpyro_model(candidate: Candidate, analysis: Analysis) -> Callable[..., None]:
    """Return a model with a site for each parameter and nuisance, and the factor "log_likelihood".

    It computes in the caller's precision: call ``numpyro.enable_x64()`` first.
    """
    import numpyro
    import numpyro.distributions as dist

    density, likelihood = Density([candidate], analysis), analysis.likelihood
    names, widths = parameter_names(candidate.tree), density.members[0].widths.tolist()

    def model() -> None:
        if density.prior is None:
            theta = density.prior_maps[0].sample(names)
        else:
            own = density.prior.distribution
            theta = {name: numpyro.sample(name, own or dist.Normal(0.0, width)) for name, width in zip(names, widths)}
        nuisance = {name: numpyro.sample(name, spec.prior) for name, spec in likelihood.nuisance.items()}
        f = Function.of(candidate.tree, likelihood.variables, theta)
        numpyro.factor("log_likelihood", defined_log_prob(likelihood, f, nuisance))

    return model


def checked(candidate: Candidate, analysis: Analysis) -> Candidate:
    """Return the candidate's exact fit, if it has a posterior."""
    if candidate.status != "undefined":
        candidate = analysis.including([candidate.tree]).exact(candidate)
    formula = to_text(candidate.tree, analysis.domain)
    if candidate.status == "undefined":
        raise ValueError(f"{formula} is undefined on the data, so it has no posterior.")
    for name in set(parameter_names(candidate.tree)) & set(analysis.likelihood.nuisance):
        raise ValueError(f"{name!r} names both a parameter of {formula} and a nuisance. Rename the parameter.")
    return candidate


def defined_log_prob(likelihood: Likelihood, f: Function, nuisance: dict[str, Array]) -> Array:
    value = likelihood.log_prob(f, **nuisance)
    return jnp.where(jnp.isfinite(value), value, -jnp.inf)


class Member(NamedTuple):
    """One function, as the data that compiled code takes."""

    program: Programs
    widths: Any  # by slot; 0 for the unused ones
    prior_map: Any = None  # under the default prior
    corrections: Any = None  # the arrays that a `Surrogate` adds


class Density:
    """The posteriors of several functions, in a form for which a sampler is compiled once.

    A position has a coordinate for each slot of the program batch and then for each nuisance. Every coordinate is
    unbounded: it maps onto its prior's support as in NumPyro, and a parameter is that times its width or,
    under the default prior, its image by a `PriorMap`.
    Use the methods that take a position only within `run`.
    """

    def __init__(self, candidates: Sequence[Candidate], analysis: Analysis) -> None:
        self.analysis = analysis.including([each.tree for each in candidates])
        self.candidates = [checked(each, self.analysis) for each in candidates]
        self.laplace, fitter = analysis.laplace, self.analysis.fitter
        self.prior = self.laplace.prior
        self.batch = ProgramBatch([each.tree for each in self.candidates], fitter.alphabet)
        self.slots, self.nuisance = self.batch.shape.slots, analysis.likelihood.nuisance
        self.size = self.slots + len(self.nuisance)
        self.optima, self.members = self._optima(), []
        self.spreads = uncertainties(self.optima)
        self.prior_maps = list(
            map(
                PriorMap.of,
                self.optima,
                self.spreads,
                natural_priors(self.optima, self.spreads) if self.prior is None else [],
            )
        )
        for index, each in enumerate(self.candidates):
            widths = np.ones(len(each.theta)) if self.prior is None else self.prior.widths(each.theta, each.errors)
            prior_map = self.prior_maps[index].padded(self.slots) if self.prior is None else None
            self.members.append(Member(self.batch.program(index), self.batch.padded(widths), prior_map))

    def _optima(self) -> list[Optimum]:
        """Return the candidates' own fits, with their Hessians."""
        fits, fitter = self.candidates, self.analysis.fitter
        free = fitter.full.objective.free
        nuisance = np.array([[self.nuisance[name].coordinate(each.nuisance[name]) for name in free] for each in fits])
        optima = polish(fitter, [each.tree for each in fits], [each.theta for each in fits], nuisance, steps=1)
        return list(map(self.laplace.preferred_mirror, optima))

    @cached_property
    def expansions(self) -> list[Expansion]:
        """Laplace's Gaussian for each posterior."""
        return self.laplace.expansions(
            self.optima, self.spreads, self.analysis.modes(self.optima, self.spreads, self.laplace)
        )

    @cached_property
    def modes(self) -> list[Optimum]:
        """The fits about which those are taken."""
        return [each.mode for each in self.expansions]

    def peak(self, index: int) -> float:
        """Return log L at the mode, without the priors that count as measurements, which the fit's cost holds."""
        mode = self.modes[index]
        if not mode.is_defined:
            return -np.inf
        measured = {name: spec.measurement for name, spec in self.nuisance.items() if spec.measurement is not None}
        with double_precision():
            return -mode.fit.cost - sum(float(prior.log_prob(mode.nuisance[name])) for name, prior in measured.items())

    def is_near_peak(self, index: int, log_likelihood: float) -> bool:
        return bool(log_likelihood > self.peak(index) - _MISSED - self.dimensions(index))

    def mode_values(self, index: int) -> np.ndarray:
        """Return the values of the slots and the nuisances at the mode."""
        mode = self.modes[index]
        return np.r_[self.batch.padded(mode.theta), list(mode.nuisance.values())]

    def dimensions(self, index: int) -> int:
        return len(self.candidates[index].theta) + len(self.nuisance)

    def run(self, kernel: Callable[..., Any], settings: tuple[Any, ...], *args: Any) -> Any:
        """Return ``kernel(self, *settings, *args)``, which is compiled once for each setting, prior and shape."""
        key = (type(self).__name__, kernel, settings, self.batch.shape, self.analysis.parameter_prior)
        return self.analysis.fitter.run_compiled(key, partial(kernel, self, *settings), *args)

    def priors(self) -> list[Any]:
        """Return the prior of each coordinate."""
        import numpyro.distributions as dist

        prior = (self.prior and self.prior.distribution) or dist.Normal(0.0, 1.0)
        return [prior] * self.slots + [spec.prior for spec in self.nuisance.values()]

    def transforms(self) -> list[Any]:
        from numpyro.distributions.transforms import biject_to

        return [biject_to(prior.support) for prior in self.priors()]

    def scales(self, member: Member) -> Array:
        return jnp.concatenate([member.widths, jnp.ones(len(self.nuisance))])

    def values(self, member: Member, position: Array) -> Array:
        """Return the values of the slots and the nuisances at a position."""
        values = jnp.stack([transform(u) for transform, u in zip(self.transforms(), position)]) * self.scales(member)
        if member.prior_map is None:
            return values
        return jnp.concatenate([member.prior_map.parameters(values[: self.slots]), values[self.slots :]])

    def position(self, member: Member, values: Array) -> Array:
        if member.prior_map is not None:
            values = jnp.concatenate([member.prior_map.normal(values[: self.slots]), values[self.slots :]])
        return self._unbounded(member, values)

    def _unbounded(self, member: Member, values: Array) -> Array:
        scales = self.scales(member)
        return jnp.where(scales > 0, jnp.stack([t.inv(v) for t, v in zip(self.transforms(), values / scales)]), 0)

    def draw(self, member: Member, key: Array, count: int) -> Array:
        """Draw positions from the prior, with the unused slots at 0."""
        priors, keys = self.priors(), jax.random.split(key, 1 + len(self.nuisance))
        columns = [priors[0].sample(keys[0], (count, self.slots))]
        columns += [prior.sample(key, (count, 1)) for prior, key in zip(priors[self.slots :], keys[1:])]
        values = jnp.concatenate(columns, axis=1, dtype=float) * self.scales(member)
        return jax.vmap(lambda row: self._unbounded(member, row))(values)

    def log_prior(self, member: Member, position: Array) -> Array:
        """Return the prior as a log density in the position. An unused slot is a standard normal, unnormalised."""
        terms = [
            prior.log_prob(transform(u)) + transform.log_abs_det_jacobian(u, transform(u))
            for prior, transform, u in zip(self.priors(), self.transforms(), position)
        ]
        return jnp.sum(jnp.where(self.scales(member) > 0, jnp.stack(terms), -(position**2) / 2))

    def arguments(self, member: Member, values: Array) -> tuple[Function, dict[str, Array]]:
        """Return the function and nuisances that a likelihood takes, with exact first derivatives by the values."""
        theta = lax.stop_gradient(values[: self.slots])
        sizes = magnitude(theta)
        f = self.batch.interpreter.function(member.program, theta, (values[: self.slots] - theta) / sizes, sizes)
        return f, dict(zip(self.nuisance, values[self.slots :]))

    def log_likelihood(self, member: Member, position: Array) -> Array:
        return self.log_likelihood_at(member, self.values(member, position))

    def log_likelihood_at(self, member: Member, values: Array) -> Array:
        return defined_log_prob(self.analysis.fitter.full.objective.likelihood, *self.arguments(member, values))
