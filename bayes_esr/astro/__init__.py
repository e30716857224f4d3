"""Likelihoods for astrophysics, and the bundled tables."""

from importlib.resources import files

import jax.numpy as jnp
import numpy as np

from bayes_esr.likelihoods import Gaussian


def chronometers() -> Gaussian:
    with (files("bayes_esr.astro") / "data/moresco2022_table1.csv").open() as file:
        z, hubble, errors = np.loadtxt(file, delimiter=",", skiprows=1, usecols=(0, 1, 2)).T
    return Gaussian(1 + z, hubble, errors, predict=lambda f: jnp.sqrt(f(1 + z)))
