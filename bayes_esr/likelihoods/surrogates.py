"""The surrogate for a large Gaussian data set."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayes_esr.likelihoods.binning import Bin, misfit
from bayes_esr.likelihoods.function import Function
from bayes_esr.likelihoods.prediction import Tabular
from bayes_esr.likelihoods.protocol import Likelihood, Residuals
from bayes_esr.likelihoods.structure import Structure


class Binned(Likelihood):
    """Least squares on the nodes of `bins`: chi-squared is |matrix @ expected(nodes) - target|^2 + rest.

    `weights` are the rows' inverse variances. For correlated rows, `whitening` decorrelates them. With a
    `floor`, the errors are known only up to a factor, which is fitted and is at least that.
    """

    data_fields = ("values", "matrix", "target", "constants")

    def __init__(
        self,
        table: Tabular,
        bins: list[Bin],
        y: np.ndarray,
        weights: np.ndarray,
        whitening: np.ndarray | None = None,
        floor: float | None = None,
    ) -> None:
        nodes = np.concatenate([each.nodes for each in bins])
        spare = -len(nodes) % 16  # padding, so that compiled code serves other data too
        nodes = np.pad(nodes, ((0, spare), (0, 0)), mode="edge")
        super().__init__(dict(zip(table.variables, nodes.T)), {n: table.nuisance[n] for n in table.predict_keywords})
        self.n_data, self.has_floor = table.n_data, floor is not None
        self.link = table.link
        self.values = np.pad(np.concatenate([each.values for each in bins]), (0, spare), mode="edge")
        self.is_direct = table.predict is None
        if whitening is None:
            self.matrix = np.pad(np.sqrt(np.concatenate([each.weights for each in bins])), (0, spare))
            self.target, rest = self.matrix * self.values, misfit(bins, y, weights)
        else:
            design = np.concatenate([whitening[:, each.rows] @ each.basis for each in bins], axis=1)
            # In several variables the basis is only piecewise constant, so the data are flattened to match.
            flat = np.array(y)
            for each in bins:
                flat[each.rows] += each.basis @ each.values - each.smooth
            self.matrix, self.target, rest = reduce_system(np.pad(design, ((0, 0), (0, spare))), whitening @ flat)
        log_norm = np.sum(np.log(weights / (2 * np.pi))) / 2
        self.constants = np.array([rest, table.n_data, log_norm, (floor or 1) ** 2])

    def _find_structure(self) -> Structure:
        return Structure(least_squares=True, pointwise=True, counts_its_data=True)

    def residuals(self, f: Function, **nuisance: Array) -> Residuals:
        expected = self.link(f(self.x), nuisance)
        whitened = (self.matrix * expected if self.matrix.ndim == 1 else self.matrix @ expected) - self.target
        rest, count, log_norm, least_variance = jnp.asarray(self.constants)
        if not self.has_floor:
            return Residuals(whitened, log_norm - rest / 2)
        variance = lax.stop_gradient(jnp.maximum((jnp.sum(whitened**2) + rest) / count, least_variance))
        return Residuals(whitened * lax.rsqrt(variance), log_norm - (rest / variance + count * jnp.log(variance)) / 2)

    def sketch(self) -> tuple[np.ndarray, np.ndarray] | None:
        return (self.x, self.values) if self.is_direct else None


def reduce_system(design: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return R, t and rest such that |design @ v - target|^2 = |R @ v - t|^2 + rest for every v.

    R comes from a QR decomposition, and has no more rows than columns. So a prediction that is linear in a few values
    of f needs only a few residuals, however many rows the data have.
    """
    q, r = np.linalg.qr(design)
    reduced = q.T @ target
    return r, reduced, float(np.sum((target - q @ reduced) ** 2))
