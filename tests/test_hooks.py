"""The hooks of a likelihood: what it declares about itself, and what `astro` may use."""

import numpy as np

import bayes_esr as esr
from bayes_esr import astro

X = np.linspace(1, 2, 100)


def test_sketch_errors_go_with_the_values_of_the_sketch():
    bars, noisy, counts = esr.Gaussian(X, X, 0.5), esr.Gaussian(X, X), esr.Poisson([1, 2, 3], [0, 4, 9])
    indirect = esr.Gaussian(X, X, 0.1, predict=lambda f: X * f(X))
    np.testing.assert_allclose(esr.Gaussian([1, 2], [1, 2], cov=[[4, 1], [1, 9]]).sketch_errors(), [2, 3])
    np.testing.assert_allclose(astro.Accelerations(X, X, 0.1, 0.2).sketch_errors(), 0.2)
    np.testing.assert_allclose((counts + indirect + bars).sketch_errors(), [1, 2, 3, *[0.5] * 100])
    for unknown in (noisy, indirect, noisy + bars, bars.stand_in(), indirect + indirect):
        assert unknown.sketch_errors() is None
