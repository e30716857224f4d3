"""Likelihoods for astrophysics, with their named formulas and derived quantities."""

from collections.abc import Callable
from functools import partial

from bayes_esr.astro.acceleration import DOUBLE_POWER_LAW, RAR, SIMPLE, Accelerations, radial_acceleration
from bayes_esr.astro.acoustic import bao
from bayes_esr.astro.cosmography import H0, LAMBDA_FLUID, LAMBDA_FLUID_SHAPE, LCDM, LCDM_SHAPE, Om, q0, w
from bayes_esr.astro.distances import comoving_distance
from bayes_esr.astro.hubble import hubble_rates
from bayes_esr.astro.slow_roll import QUADRATIC, QUARTIC, STAROBINSKY, inflation, observables, plot_potential
from bayes_esr.astro.supernova import supernovae
from bayes_esr.astro.surveys import chronometers, desi_bao, pantheon_plus, union3
from bayes_esr.likelihoods import Likelihood

# By their names on the command line.
DATASETS: dict[str, Callable[[], Likelihood]] = {
    "chronometers": chronometers,
    "chronometers-systematics": partial(chronometers, systematics=True),
    "pantheon-plus": pantheon_plus,
    "pantheon-plus-paper": partial(pantheon_plus, convention="paper"),
    "union3": union3,
    "desi-bao": desi_bao,
    "inflation": inflation,
}

__all__ = [
    "Accelerations",
    "DATASETS",
    "DOUBLE_POWER_LAW",
    "H0",
    "LAMBDA_FLUID",
    "LAMBDA_FLUID_SHAPE",
    "LCDM",
    "LCDM_SHAPE",
    "Om",
    "QUADRATIC",
    "QUARTIC",
    "RAR",
    "SIMPLE",
    "STAROBINSKY",
    "bao",
    "chronometers",
    "comoving_distance",
    "desi_bao",
    "hubble_rates",
    "inflation",
    "observables",
    "pantheon_plus",
    "plot_potential",
    "q0",
    "radial_acceleration",
    "supernovae",
    "union3",
    "w",
]
