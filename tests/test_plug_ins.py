"""Nothing that is reported rests on a guess about a user's predict, log-density, covariance or prior."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import linalg, stats

import bayes_esr as esr
from bayes_esr.expressions.elementary import log_abs
from bayes_esr.likelihoods import Function
from bayes_esr.likelihoods.nuisance import checked_prior

X = np.linspace(1, 3, 70)
F = Function(lambda x: 0.3 * x**3, ("x",))
B = {"b": dist.Uniform(-1, 1)}
POINTWISE = {
    "root": lambda f, b: jnp.sqrt(f(X)),
    "magnitudes": lambda f, b: -2.5 * jnp.log10(f(X)) + jnp.exp(b),
    "twice": lambda f, b: f(X) + b * f(X) ** 2,
    "other points": lambda f, b: f(jnp.log(1 + X)) * np.sum(X),
    "branch": lambda f, b: jnp.where(f(X) > 1, f(X), jnp.zeros_like(f(X))),
    "own derivative": lambda f, b: jax.nn.softplus(log_abs(f(X))),
    "column": lambda f, b: jax.jit(jnp.tanh)(f(X[:, None])).reshape(-1, 1),
}
NOT_POINTWISE = {
    "mean, absent at the start": lambda f, b: f(X) + b * jnp.mean(f(X)),
    "row's weight, absent at the start": lambda f, b: f(X) + b * X,
    "only for large values": lambda f, b: jnp.where(f(X) > 5, jnp.max(f(X)), f(X)),
    "number of rows": lambda f, b: f(X) / f(X).size,
    "reversed": lambda f, b: f(X)[::-1],
    "outer product": lambda f, b: jnp.diagonal(f(X)[:, None] + f(X)),
    "moving points": lambda f, b: f(X + jnp.round(b)),
    "points from f": lambda f, b: f(f(X)),
    "two sets of points": lambda f, b: f(X) - f(X / 2),
    "slope": lambda f, b: f(X) + b * f.derivative(X),
    "mapped": lambda f, b: jax.vmap(f)(X),
    "loop": lambda f, b: jax.lax.fori_loop(0, 2, lambda _, v: jnp.roll(v, 1), f(X)),
}


def log_prob(likelihood, **nuisance):
    with jax.enable_x64(True):
        return float(jax.jit(lambda nuisance: likelihood.log_prob(F, **nuisance))(nuisance))


@pytest.mark.parametrize("name", POINTWISE | NOT_POINTWISE)
def test_only_a_pointwise_predict_is_padded_or_binned(name):
    predict = (POINTWISE | NOT_POINTWISE)[name]
    likelihood = esr.Gaussian(X, X, 0.5, predict=predict, nuisance=B)
    assert (likelihood.stand_in() is not None) == (likelihood.padded() is not likelihood) == (name in POINTWISE)
    with jax.enable_x64(True):
        expected = stats.norm(np.ravel(jax.jit(lambda b: predict(F, b))(0.7)), 0.5).logpdf(X).sum()
    assert log_prob(likelihood.padded(), b=0.7) == pytest.approx(expected)


def test_a_fit_does_not_depend_on_what_was_called_first():
    y = 2 * X + 0.05 * np.mean(2 * X)
    likelihood = esr.Gaussian(X, y, 0.01, predict=NOT_POINTWISE["mean, absent at the start"], nuisance=B)
    likelihood.stand_in()
    assert esr.fit("a0*x", likelihood, start=[1.5]).nuisance["b"] == pytest.approx(0.05, rel=1e-5)


def test_a_closure_whose_data_change_is_read_afresh():
    state = {"x": X, "gain": 1.0}
    likelihood = esr.Gaussian(X, 6 * X, 0.1, predict=lambda f: state["gain"] * f(state["x"]))
    for change, slope in (({}, 6), ({"x": 2 * X}, 3), ({"gain": 3 / X, "x": X * X}, 2)):
        state.update(change)
        assert esr.fit("a0*x", likelihood, start=[1.0]).parameters["a0"] == pytest.approx(slope)


def test_a_subclass_is_not_padded_behind_its_back():
    class Penalised(esr.Gaussian):
        def residuals(self, f):
            return super().residuals(f)._replace(log_norm=-jnp.sum(f(self.x)))

    assert log_prob(Penalised(X, X, 1).padded()) == log_prob(Penalised(X, X, 1))


def test_the_number_of_measurements_is_stated_or_unknown():
    class Own(esr.Likelihood):
        def residuals(self, f):
            return esr.Residuals(f(X) - X)

    def density(f):
        return -jnp.sum(f(X) ** 2)

    stated, table = Own([1, 3]), esr.Gaussian(X, X, 1, x_sigma=0.1)
    stated.n_data = 70
    for counted in (Own(X), stated, table, esr.Custom(density, [1, 3], n_data=70)):
        assert counted.counts_its_data and (counted + table).counts_its_data and counted.n_data == 70
    for sampled in (Own([1, 3]), esr.Custom(density, X)):
        assert not sampled.counts_its_data and not (table + sampled).counts_its_data
    assert all(esr.astro.DATASETS[name]().counts_its_data for name in ("union3", "desi-bao", "inflation"))
    with pytest.raises(ValueError, match="n_data must be a whole number"):
        esr.Custom(density, X, n_data=0.5)


@pytest.mark.parametrize(
    ("rows", "dtype", "draws"), [(2, float, 200), (12, float, 400), (12, np.float32, 200), (200, float, 20)]
)
def test_a_covariance_from_too_few_mocks_is_always_refused(rows, dtype, draws):
    random = np.random.default_rng(0)
    for _ in range(draws):
        mixing = np.eye(rows) + random.choice([0, 1, 30]) * np.ones((rows, rows))
        cov = np.cov(10 ** random.uniform(-5, 5, (rows, 1)) * (mixing @ random.standard_normal((rows, rows))))
        with pytest.raises(ValueError, match="singular"):
            esr.Gaussian(np.arange(rows), np.ones(rows), cov=cov.astype(dtype))


@pytest.mark.parametrize("digits", [6, 9, 12])
def test_it_is_refused_after_printing_too(digits):
    random, printed = np.random.default_rng(0), np.vectorize(lambda entry: float(f"{entry:.{digits}g}"))
    for _ in range(100):
        with pytest.raises(ValueError, match="not positive definite"):
            esr.Gaussian(X[:12], X[:12], cov=printed(np.cov(random.standard_normal((12, 12)))))
        esr.Gaussian(X[:12], X[:12], cov=printed(np.cov(random.standard_normal((12, 16)))))


@pytest.mark.parametrize("scatter", [False, True])
@pytest.mark.parametrize(
    "base",
    [linalg.hilbert(9), np.exp(-((X - X[:, None]) ** 2)) + 1e-11 * np.eye(70), np.ones((3, 3)) + 1e-12 * np.eye(3)],
    ids=["hilbert", "smooth kernel", "common error"],
)
def test_an_ill_conditioned_covariance_is_accepted_whatever_the_units_of_its_rows(base, scatter):
    random, rows = np.random.default_rng(0), len(base)
    scales, noise = 10 ** random.uniform(-30, 30, rows), random.standard_normal(rows)
    y = scales * (np.linalg.cholesky(base) @ noise)
    likelihood = esr.Gaussian(np.zeros(rows), y, cov=base * scales * scales[:, None], scatter=scatter)
    expected = stats.norm.logpdf(noise).sum() - np.linalg.slogdet(base)[1] / 2 - np.log(scales).sum()
    assert log_prob(likelihood, **{"scatter": 0.0} if scatter else {}) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("make", "reference"),
    [
        (lambda: dist.LogUniform(1e-50, 1e50), stats.loguniform(1e-50, 1e50)),
        (lambda: dist.Uniform(0, 1e50), stats.uniform(0, 1e50)),
        (lambda: dist.HalfNormal(1e50), stats.halfnorm(0, 1e50)),
        (lambda: dist.TruncatedNormal(1e50, 1e49, low=0), stats.truncnorm(-10, np.inf, 1e50, 1e49)),
        (lambda: dist.LogNormal(110, 3), stats.lognorm(3, scale=np.exp(110))),
        (lambda: dist.Pareto(1e45, 2), stats.pareto(2, scale=1e45)),
        (
            lambda: dist.TransformedDistribution(dist.Uniform(-200, 200), dist.transforms.ExpTransform()),
            stats.loguniform(np.exp(-200), np.exp(200)),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_prior_built_in_32_bits_keeps_its_extreme_numbers(make, reference):
    prior, value = checked_prior("p", make()), reference.ppf(0.9)
    with jax.enable_x64(True):
        assert prior.log_prob(value) == pytest.approx(reference.logpdf(value))


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (lambda: dist.ImproperUniform(dist.constraints.real, (), ()), "improper"),
        (lambda: dist.Uniform(0, np.inf), "no finite density"),
        (lambda: dist.LogUniform(0, 1, validate_args=False), "no finite density|not a valid"),
        (lambda: dist.Normal(0, jnp.array(1e30) ** 2), "32-bit"),
        (lambda: dist.Delta(1.0), "no density"),
    ],
)
def test_a_prior_without_a_density_is_refused(prior, message):
    with pytest.raises(ValueError, match=message):
        esr.Custom(lambda f, b: f(b), X, nuisance={"b": prior()})
