"""Likelihoods for astrophysics, with their named formulas and derived quantities."""

from collections.abc import Callable
from functools import partial

from bayes_esr.astro.candles import supernovae
from bayes_esr.astro.clocks import hubble_rates
from bayes_esr.astro.cosmography import H0, LAMBDA_FLUID, LAMBDA_FLUID_SHAPE, LCDM, LCDM_SHAPE, Om, q0, w
from bayes_esr.astro.distances import comoving_distance
from bayes_esr.astro.rulers import bao
from bayes_esr.astro.surveys import chronometers, desi_bao, pantheon_plus, union3
from bayes_esr.likelihoods import Likelihood

# By their names on the command line.
DATASETS: dict[str, Callable[[], Likelihood]] = {
    "chronometers": chronometers,
    "chronometers-systematics": partial(chronometers, systematics=True),
    "pantheon-plus": pantheon_plus,
    "union3": union3,
    "desi-bao": desi_bao,
}

__all__ = [
    "DATASETS",
    "H0",
    "LAMBDA_FLUID",
    "LAMBDA_FLUID_SHAPE",
    "LCDM",
    "LCDM_SHAPE",
    "Om",
    "bao",
    "chronometers",
    "comoving_distance",
    "desi_bao",
    "hubble_rates",
    "pantheon_plus",
    "q0",
    "supernovae",
    "union3",
    "w",
]
