"""NumPyro's own nested sampler, which wraps jaxns. Nothing else depends on it."""

import math
import warnings
from collections.abc import Callable

import jax
import numpy as np

from bayes_esr.inference.density import Density, numpyro_model
from bayes_esr.inference.nested import Run, defined_draws, next_key
from bayes_esr.machine import double_precision


def load() -> Callable[..., Run]:
    """Import the sampler, and return a function like `nested.run`."""
    before = jax.enable_x64.value
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "JAX x64 is not enabled")
            from numpyro.contrib.nested_sampling import NestedSampler
    except ImportError as error:
        raise ValueError('sampler="numpyro" needs jaxns below 3: pip install "bayes-esr[numpyro-sampler]".') from error
    finally:
        jax.config.update("jax_enable_x64", before)  # importing jaxns turns it on for the whole process

    def run(density: Density, index: int, live_points: int, steps: int | None, seed: tuple[int, ...]) -> Run:
        # jaxns draws again wherever the likelihood is undefined, and so takes the rest for the whole prior.
        random = np.random.default_rng(seed)
        _, defined, fraction, variance = defined_draws(density, index, live_points, random)
        if len(defined) < live_points:
            return Run(math.nan, math.inf, -math.inf)
        settings = {"num_live_points": live_points, "max_samples": 400 * live_points}
        if steps is not None:
            settings["s"] = math.ceil(steps / density.dimensions(index))
        sampler = NestedSampler(numpyro_model(density.candidates[index], density.analysis), constructor_kwargs=settings)
        with double_precision():
            sampler.run(jax.random.wrap_key_data(jax.numpy.asarray(next_key(random))))
            results = sampler._results  # NumPyro only prints the evidence
            highest = results.log_L_samples[: results.total_num_samples].max()
            error = math.sqrt(results.log_Z_uncert**2 + variance)
            return Run(float(results.log_Z_mean) + math.log(fraction), error, float(highest))

    return run
