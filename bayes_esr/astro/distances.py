"""The distance integral of a flat universe, and what the likelihoods that use it share.

With u = log(1 + z), the comoving distance is c times the integral of (1 + z) / H over u. Divided by c u it is
the *mean integrand*, which is smooth and stays finite at z = 0. That is found at a few anchors, and
interpolated from them to any redshift.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import legendre
from numpy.typing import ArrayLike

from bayes_esr.likelihoods import Function, Gaussian, Likelihood, Nuisance, Residuals, Structure, as_floats, as_vector

SPEED_OF_LIGHT = 299_792.458  # km/s
_MOST_DOUBT = 0.3  # standard deviations of the data by which the integral's estimated error may move the prediction


def as_redshifts(z: ArrayLike, allow_zero: bool = False) -> np.ndarray:
    """Return redshifts as a vector, or raise ValueError if one is not positive."""
    redshifts = as_vector("z", z)
    if not len(redshifts):
        raise ValueError("z has no rows.")
    bad = np.flatnonzero(redshifts < 0 if allow_zero else redshifts <= 0)
    if len(bad):
        wanted = "must not be negative" if allow_zero else "must be positive"
        raise ValueError(f"z {wanted}, got {redshifts[bad[0]]:g} in row {bad[0]}. Remove that row.")
    return redshifts


def _to_legendre(count: int) -> np.ndarray:
    """Return the matrix that takes values at `count` Gauss nodes to the Legendre series through them."""
    nodes, weights = legendre.leggauss(count)
    return (np.arange(count) + 0.5)[:, None] * legendre.legvander(nodes, count - 1).T * weights


class Grid:
    """Gauss-Legendre panels in u from 0 to `z_max`, each with `nodes` values of f and `anchors` results.

    The panels narrow towards z = 0, where supernovae are densest and an error would shift every distance.

    Attributes:
        x: where f is needed: at 1, at 1 + z_max, and then at the nodes.
    """

    def __init__(self, z_max: float, panels: int = 32, nodes: int = 16, anchors: int = 8) -> None:
        self._arguments = z_max, panels, nodes, anchors
        self.edges = np.log1p(z_max) * np.linspace(0, 1, panels + 1) ** 2
        half = np.diff(self.edges)[:, None] / 2
        (at_nodes, self._weights), at_anchors = legendre.leggauss(nodes), legendre.leggauss(anchors)[0]
        x = np.exp(self.edges[:-1, None] + half * (at_nodes + 1))
        self.x = np.concatenate([[1, 1 + z_max], x.ravel()])
        self._jacobian = x * half
        self._per_u = 1 / (self.edges[:-1, None] + half * (at_anchors + 1))
        self._earlier = np.tri(panels, k=-1)
        self._to_anchors = legendre.legval(at_anchors, legendre.legint(_to_legendre(nodes), lbnd=-1))
        self._tail, self._series = _to_legendre(nodes)[-2:].T, _to_legendre(anchors)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and self._arguments == other._arguments

    def _integrand(self, squares: Array) -> Array:
        return lax.rsqrt(squares[2:]).reshape(self._jacobian.shape) * self._jacobian

    def mean_integrand(self, squares: Array) -> Array:
        """Return the mean integrand at the anchors, given H^2 at `x`."""
        integrand = self._integrand(squares)
        integral = integrand @ self._to_anchors
        if len(self._earlier) > 1:
            integral += (self._earlier @ (integrand @ self._weights))[:, None]
        return (integral * self._per_u).ravel()

    def error(self, squares: Array, mean: Array) -> Array:
        """Return a generous estimate of the error in `mean`, from the last terms of each panel's Legendre series.

        An error of quadrature is passed on to all later panels, while one of interpolation stays in its own.
        """
        quadrature = jnp.abs(self._integrand(squares) @ self._tail).sum(axis=1)
        interpolation = jnp.abs(mean.reshape(self._per_u.shape) @ self._series[-1])
        return ((quadrature + self._earlier @ quadrature)[:, None] * self._per_u + interpolation[:, None]).ravel()

    def interpolation(self, z: np.ndarray) -> np.ndarray:
        """Return the matrix that takes values at the anchors to values at `z`."""
        u, (panels, anchors) = np.log1p(z), self._per_u.shape
        panel = (np.searchsorted(self.edges, u) - 1).clip(0, panels - 1)
        local = 2 * (u - self.edges[panel]) / np.diff(self.edges)[panel] - 1
        matrix = np.zeros((len(u), panels, anchors))
        matrix[np.arange(len(u)), panel] = legendre.legvander(local, anchors - 1) @ self._series
        return matrix.reshape(len(u), -1)


def comoving_distance(f: Function, z: ArrayLike) -> Array:
    """Return c times the integral of dz / sqrt(f(1 + z)), shaped like `z`. It is in Mpc if H is in km/s/Mpc."""
    z = as_floats("z", z)
    redshifts = as_redshifts(z.ravel(), allow_zero=True)
    grid = Grid(redshifts.max() or 1)
    mean = grid.interpolation(redshifts) @ grid.mean_integrand(f(grid.x))
    return (SPEED_OF_LIGHT * np.log1p(redshifts) * mean).reshape(np.shape(z))


class Distances(Likelihood):
    """Gaussian measurements that depend on the distance integral. A subclass writes the three methods below.

    Attributes:
        table: the measurements and their errors.
        grid: a fine one, or in the surrogate a single panel of `surrogate_nodes` nodes.
        rest: the part of chi-squared that no function can change, and which the residuals leave out.
    """

    # The redshifts are not among the data fields, since the grid is built from them.
    data_fields: ClassVar[tuple[str, ...]] = ("table", "log_norm", "rest")
    surrogate_nodes: int

    def __init__(
        self,
        z: np.ndarray,
        y: np.ndarray,
        sigma: ArrayLike | None,
        cov: ArrayLike | None,
        nuisance: dict[str, Nuisance],
    ) -> None:
        check_one_error(sigma, cov)
        super().__init__(1 + z, nuisance)
        self.z, self.table = z, Gaussian(1 + z, y, sigma, cov=cov)
        self.n_data, is_independent = len(z), self.table.structure.independent_rows
        self.structure = Structure(least_squares=True, independent_rows=is_independent, counts_its_data=True)
        self.log_norm = _log_norm(self.table)
        self.grid, self.is_surrogate, self.rest = Grid(z.max()), False, np.array(0.0)
        self._prepare()

    def _prepare(self) -> None:
        """Work out whatever depends only on the table and the grid."""
        raise NotImplementedError

    def _whiten(self, f: Function, nuisance: dict[str, Array]) -> tuple[Array, Callable[[Array], Residuals]]:
        """Return H^2 or E^2 at the grid's points, and the function from the mean integrand to the residuals."""
        raise NotImplementedError

    def expected(self, f: Function, **nuisance: Any) -> Array:
        """Return the prediction for each row."""
        raise NotImplementedError

    def whitened(self, columns: np.ndarray) -> np.ndarray:
        """Return columns of one entry for each row, in coordinates where the errors are independent and of size 1."""
        rotation = self.table.rotation
        return ((columns if rotation is None else rotation @ columns).T / self.table.sigma).T

    @property
    def error_bars(self) -> np.ndarray:
        return self.table.sigma if self.table.cov is None else np.sqrt(np.diag(self.table.cov))

    def residuals(self, f: Function, **nuisance: Array) -> Residuals:
        squares, compare = self._whiten(f, nuisance)
        mean = self.grid.mean_integrand(squares)
        residuals = compare(mean)
        defined = (squares[0] > 0) & (squares[1] > 0)
        if not self.is_surrogate:
            # Otherwise an optimiser could put a spike on one node, and profit from a distance that is not there.
            squares, mean = lax.stop_gradient((squares, mean))
            shifted = compare(mean + self.grid.error(squares, mean))
            defined &= jnp.sum((shifted.whitened - residuals.whitened) ** 2) < _MOST_DOUBT**2
        return residuals._replace(log_norm=jnp.where(defined, self.log_norm - jnp.asarray(self.rest) / 2, jnp.nan))

    def chi_squared(self, f: Function, **nuisance: Array) -> Array:
        return 2 * (self.log_norm - self.log_prob(f, **nuisance))

    def _at_rows(self, f: Function, nuisance: dict[str, Any]) -> Function:
        """Return the prediction, in the form in which the table takes it."""
        return Function(lambda _: self.expected(f, **nuisance), self.variables)

    def pointwise_log_prob(self, f: Function, **nuisance: Array) -> Array | None:
        return self.table.pointwise_log_prob(self._at_rows(f, nuisance))

    def replace(self, **changes: Any) -> Self:
        """Return a changed copy, in which whatever depends on the table and the grid is worked out again in NumPy."""
        changed = super().replace(**changes)
        changed.log_norm = _log_norm(changed.table)
        changed._prepare()
        return changed

    def stand_in(self) -> Likelihood | None:
        if self.is_surrogate:
            return None
        return self.replace(grid=Grid(self.z.max(), 1, self.surrogate_nodes, 16), is_surrogate=True)

    def simulate(self, f: Function, random: np.random.Generator, **nuisance: float) -> Likelihood:
        return self.replace(table=self.table.simulate(self._at_rows(f, nuisance), random), sources=frozenset())


def _log_norm(table: Gaussian) -> np.ndarray:
    return np.array(-np.sum(np.log(2 * np.pi * table.sigma**2)) / 2)


def check_one_error(sigma: ArrayLike | None, cov: ArrayLike | None) -> None:
    """Raise ValueError unless exactly one of the two is given."""
    if (sigma is None) == (cov is None):
        raise ValueError("Give either error bars, as sigma, or a covariance matrix that includes them, as cov.")
