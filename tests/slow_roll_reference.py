"""Slow roll by other means, to check the package against: SymPy's derivatives and SciPy's roots and ODE solver."""

import numpy as np
import sympy
from scipy.integrate import solve_ivp
from scipy.optimize import brentq
from scipy.stats import norm

MEANS, ERRORS = (0.027, 0.9649, 0.0), (0.0027, 0.0042, 0.014)


def best_trajectory(potential, e_folds=60, means=MEANS, errors=ERRORS):
    """(-log L, amplitude, n_s, r, phi at the pivot, phi at the end) for a SymPy expression in x, or None."""
    x = sympy.Symbol("x", real=True)
    potential = potential.subs(sympy.Symbol("x"), x)
    modules = [{"DiracDelta": np.zeros_like}, "numpy"]
    v, first, second = (sympy.lambdify(x, potential.diff(x, order), modules) for order in range(3))

    def excess(phi):
        return (first(np.float64(phi)) / v(np.float64(phi))) ** 2 / 2 - 1

    def breaks(_, phi):
        return excess(phi[0]) - 1e-6

    breaks.terminal = True
    half = np.geomspace(1e-3, 100, 20_000)
    grid, found = np.concatenate([-half[::-1], half]), []
    with np.errstate(all="ignore"):
        values = np.where(v(grid) > 0, excess(grid), np.nan)
        for cell in np.flatnonzero(values[:-1] * values[1:] < 0):
            end = brentq(excess, grid[cell], grid[cell + 1], xtol=1e-14)
            path = solve_ivp(
                lambda _, phi: first(phi) / v(phi), (0, e_folds), [end], "LSODA", events=breaks, rtol=1e-11, atol=1e-13
            )
            if path.status == 0:
                phi = path.y[0, -1]
                epsilon, eta = excess(phi) + 1, second(phi) / v(phi)
                predicted = (1e-9 * v(phi) / epsilon) ** 0.25, 1 - 6 * epsilon + 2 * eta, 16 * epsilon
                found.append((-norm.logpdf(predicted, means, errors).sum(), *predicted, phi, end))
    return min((each for each in found if np.isfinite(each[0])), default=None)
