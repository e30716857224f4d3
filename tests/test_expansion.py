"""The expansion-rate likelihoods, against adaptive quadrature, SciPy's densities and published fits."""

import hashlib
import lzma
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, linalg, optimize, stats

import bayes_esr as esr
from bayes_esr import astro
from bayes_esr.astro import surveys
from bayes_esr.likelihoods import Function

C = 299792.458
TABLE, MATRIX = surveys.PANTHEON_FILES
# Each takes NumPy or JAX arrays.
SMOOTH = {
    "lcdm": lambda x: 3400 + 1500 * x**3,
    "tower": lambda x: 4900 * x**x,
    "pole beyond the data": lambda x: 3400 + 1500 * x**3 + 100 / (3.5 - x),
}
SPIKY = {
    "bump": lambda x: (3400 + 1500 * x**3) * (1 + 0.3 * np.e ** (-(((x - 1.3) / 0.015) ** 2))),
    "kink": lambda x: 3300 + 1500 * x**3 + 500 * abs(x - 1.3),
    "steep at zero": lambda x: 3400 + 1500 * x**3 + 2 / (x - 0.998),
}


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def function(formula):
    return Function(formula, ("x",))


def compiled(method, formula, **nuisance):
    return jax.jit(lambda: method(function(formula), **nuisance))()


def quadrature(formula, z):
    ends = np.unique(np.r_[0, 0.3, z])  # 0.3 is where the spikes are
    steps = [integrate.quad(lambda t: formula(1 + t) ** -0.5, *pair, epsabs=0)[0] for pair in zip(ends, ends[1:])]
    return C * np.r_[0, np.cumsum(steps)][np.searchsorted(ends, z)]


def moduli(formula, z, z_helio):
    return 5 * np.log10((1 + z_helio) * quadrature(formula, z)) + 25


def least_squares(likelihood, family, start):
    whitened = jax.jit(lambda a: likelihood.residuals(function(partial(family, a))).whitened)
    return optimize.least_squares(whitened, start, "3-point", x_scale="jac", ftol=1e-13)


def best_lcdm(likelihood):
    """Omega_m, chi-squared and the nuisances, by SciPy."""
    residuals = jax.jit(lambda omega_m: likelihood.residuals(function(lambda x: 1 / omega_m - 1 + x**3)))
    omega_m = optimize.minimize_scalar(lambda value: -residuals(value).log_prob, bounds=(0.1, 0.6)).x
    chi_squared = compiled(likelihood.chi_squared, lambda x: 1 / omega_m - 1 + x**3)
    return omega_m, chi_squared, residuals(omega_m).profile


@pytest.fixture(scope="module")
def survey():
    """600 mock supernovae with correlated errors: z, z_helio, mu and cov."""
    random = np.random.default_rng(0)
    z = 10 ** random.uniform(-2, 0.35, 600)
    z_helio = z + random.normal(0, 1e-3, 600)
    cov = np.diag(random.uniform(0.1, 0.2, 600) ** 2) + 0.02**2 * np.exp(-abs(np.log(z / z[:, None])))
    return z, z_helio, moduli(SMOOTH["lcdm"], z, z_helio) + np.linalg.cholesky(cov) @ random.normal(size=600), cov


@pytest.fixture(scope="module")
def calibrated(survey):
    z, z_helio, mu, cov = survey
    return astro.supernovae(z, mu, cov=cov, z_helio=z_helio, free_offset=False)


@pytest.mark.parametrize("name", [*SMOOTH, *SPIKY])
def test_integral_and_likelihood_match_adaptive_quadrature(name, survey, calibrated):
    (z, z_helio, mu, cov), formula = survey, (SMOOTH | SPIKY)[name]
    distances = compiled(astro.comoving_distance, formula, z=z)
    assert distances == pytest.approx(quadrature(formula, z), rel=1e-10 if name in SMOOTH else 1e-4)
    density = stats.multivariate_normal(cov=stats.Covariance.from_cholesky(np.linalg.cholesky(cov)))
    expected = density.logpdf(mu - moduli(formula, z, z_helio))
    assert compiled(calibrated.log_prob, formula) == pytest.approx(expected, abs=1e-6 if name in SMOOTH else 5e-3)
    if name in SMOOTH:
        assert compiled(calibrated.stand_in().log_prob, formula) == pytest.approx(expected, abs=1e-2)


def test_distance_has_the_shape_of_z_and_reaches_recombination():
    z = np.array([[0, 1e-6], [1, 1100]])
    assert compiled(astro.comoving_distance, lambda x: x**3, z=z) == pytest.approx(2 * C * (1 - (1 + z) ** -0.5))
    assert compiled(astro.comoving_distance, lambda x: x**3, z=0.0) == 0


@pytest.mark.parametrize(
    "formula",
    [lambda x: 4900 * (2 - x), lambda x: 4900 * (x - 1.00001), lambda x: 4900 * x**2 * abs(x - 1.3) ** 1.5],
    ids=["negative", "negative today", "unresolved"],
)
def test_no_number_is_given_for_an_integral_that_cannot_be_done(formula, calibrated):
    assert np.isnan(compiled(calibrated.log_prob, formula))


def test_the_stand_in_needs_no_more_values_than_the_chronometers(calibrated):
    def counted(x):
        sizes.append(x.size)
        return x**3

    for likelihood in (calibrated, astro.union3(), astro.desi_bao()):
        sizes = []
        jax.eval_shape(partial(likelihood.stand_in().log_prob, function(counted)))
        assert 0 < sum(sizes) <= 32


def test_free_offset_is_that_of_generalised_least_squares(survey):
    z, z_helio, mu, cov = survey
    likelihood = astro.supernovae(z, mu - 19.3, cov=cov, z_helio=z_helio)
    deviations, weights = mu - 19.3 - moduli(SMOOTH["tower"], z, z_helio), np.linalg.solve(cov, np.ones(len(z)))
    offset = weights @ deviations / weights.sum()
    residuals = compiled(lambda f: dict(likelihood.residuals(f).profile), lambda x: 1e-7 * x**x)
    assert residuals["offset"] == pytest.approx(offset, abs=1e-9)
    expected = (deviations + 19) @ np.linalg.solve(cov, deviations + 19)
    assert compiled(likelihood.chi_squared, lambda x: x**x, offset=-19.0) == pytest.approx(expected)


def test_independent_supernovae_have_pointwise_terms(survey):
    z, mu = survey[0][:20], survey[2][:20]
    likelihood = astro.supernovae(z, mu, 0.15, free_offset=False)
    expected = stats.norm(moduli(SMOOTH["lcdm"], z, z), 0.15).logpdf(mu)
    assert compiled(likelihood.pointwise_log_prob, SMOOTH["lcdm"]) == pytest.approx(expected)
    assert compiled(likelihood.log_prob, SMOOTH["lcdm"]) == pytest.approx(expected.sum())


def test_bao_matches_quadrature():
    z, shape = np.array([0.3, 0.8, 0.8, 2.3]), SMOOTH["tower"]
    transverse, radial = quadrature(shape, z), C / np.sqrt(shape(1 + z))
    expected = np.array([np.cbrt(z * transverse**2 * radial)[0], transverse[1], radial[2], transverse[3]]) / 147
    ratios, cov = expected + [0.1, -0.2, 0.3, 0], 0.03 * np.eye(4) + 0.01
    likelihood = astro.bao(z, ratios, ["DV", "DM", "DH", "DM"], cov=cov)
    for each in (likelihood, likelihood.stand_in()):
        found = compiled(each.log_prob, shape, h_rd=0.7 * 147)
        assert found == pytest.approx(stats.multivariate_normal(expected, cov).logpdf(ratios))
    curves = [compiled(lambda f, p=panel: p.curve(f, p.x, h_rd=0.7 * 147), shape) for panel in likelihood.panels()]
    assert np.concatenate(curves) == pytest.approx(expected[[1, 3, 2, 0]])


def test_the_supernova_panel_shows_the_true_residuals(survey, calibrated):
    (z, z_helio, mu, _), (panel,) = survey, calibrated.panels()
    curve = compiled(lambda f: panel.curve(f, panel.x), SMOOTH["lcdm"])
    assert panel.y - curve == pytest.approx(mu - moduli(SMOOTH["lcdm"], z, z_helio), abs=1e-8)


@pytest.mark.parametrize(("name", "nuisance"), [("union3", {"union3_offset": 0.1}), ("desi-bao", {"h_rd": 90.0})])
def test_mock_data_follow_the_chi_squared_law(name, nuisance):
    likelihood, random, f = astro.DATASETS[name](), np.random.default_rng(0), function(SMOOTH["tower"])
    before = likelihood.table.y.copy()
    mocks = [likelihood.simulate(f, random, **nuisance) for _ in range(40)]
    deviations = np.array([mock.table.y for mock in mocks]) - likelihood.expected(f, **nuisance)
    values = np.sum(deviations * np.linalg.solve(likelihood.table.cov, np.transpose(deviations)).T, axis=1)
    assert stats.kstest(values, stats.chi2(likelihood.n_data).cdf).pvalue > 0.01
    travelled = cloudpickle.loads(cloudpickle.dumps(mocks[0]))
    assert compiled(travelled.chi_squared, SMOOTH["tower"], **nuisance) == pytest.approx(float(values[0]))
    assert (likelihood.table.y == before).all()


def test_union3_reference_values():
    omega_m, chi_squared, _ = best_lcdm(astro.union3())
    assert (round(omega_m, 3), round(float(chi_squared), 2)) == (0.356, 23.96)


def test_desi_reference_values():
    omega_m, chi_squared, nuisance = best_lcdm(astro.desi_bao())
    assert (round(omega_m, 4), round(float(chi_squared), 2)) == (0.2975, 10.27)
    assert nuisance["h_rd"] == pytest.approx(101.54, abs=0.01)


@pytest.mark.parametrize(("systematics", "expected"), [(False, 14.554), (True, 14.33)])
def test_chronometer_reference_values(systematics, expected):
    found = least_squares(astro.chronometers(systematics), lambda a, x: a[0] + a[1] * x**3, [3000.0, 1500.0])
    assert 2 * found.cost == pytest.approx(expected, abs=5e-3)


def test_pantheon_reference_values(data_folder):
    likelihood = astro.pantheon_plus(data_folder / "pantheon_plus", convention="paper")
    assert likelihood.n_data == 1590 and not likelihood.nuisance
    for family, parameters, half_chi_squared, parameter_cost in (
        (lambda a, x: a[0] * x**x, [5345.02], 706.176, 5.11),
        (lambda a, x: a[0] + a[1] * x**3, [3591.1, 1773.6], 701.852, 8.81),
    ):
        found = least_squares(likelihood, family, [3000.0] * len(parameters))
        assert found.x == pytest.approx(parameters, abs=0.05)
        log_prob = compiled(likelihood.log_prob, partial(family, found.x))
        assert 1547.2550 - log_prob == pytest.approx(half_chi_squared, abs=1e-3)
        steps = found.x * np.sqrt(np.sum(found.jac**2, axis=0) / 12)
        assert np.log(2 * steps).sum() == pytest.approx(parameter_cost, abs=0.01)


def test_pantheon_is_the_collaborations_likelihood(data_folder):
    folder = data_folder / "pantheon_plus"
    table = np.genfromtxt(folder / TABLE, names=True, dtype=None)
    kept = (table["zHD"] > 0.01) | (table["IS_CALIBRATOR"] == 1)
    cov = np.loadtxt(next(folder.glob(f"{MATRIX}*")), skiprows=1).reshape(1701, 1701)[np.ix_(kept, kept)]
    table, factor, grid = table[kept], np.linalg.cholesky((cov + cov.T) / 2), np.linspace(0, 2.3, 50_000)

    def whitened(a):
        integral = integrate.cumulative_trapezoid((1 - a[1] + a[1] * (1 + grid) ** 3) ** -0.5, grid, initial=0)
        mu = 5 * np.log10((1 + table["zHEL"]) * C / a[0] * np.interp(table["zHD"], grid, integral)) + 25
        expected = np.where(table["IS_CALIBRATOR"] == 1, table["CEPH_DIST"], mu) + a[2]
        return linalg.solve_triangular(factor, table["m_b_corr"] - expected, lower=True)

    best = optimize.least_squares(whitened, [70, 0.3, -19], x_scale="jac")
    errors = np.sqrt(np.diag(np.linalg.inv(best.jac.T @ best.jac)))
    likelihood = astro.pantheon_plus(folder)
    model = esr.fit("H*H*(1 - m + m*x**3)", likelihood, start=[70, 0.3])
    assert likelihood.n_data == 1657 and model.status == "ok"
    assert [*model.parameters.values(), model.nuisance["M"]] == pytest.approx(best.x, rel=1e-4)
    assert list(model.errors.values()) == pytest.approx(errors[:2], rel=0.01)
    log_norm = np.log(np.sqrt(2 * np.pi) * np.diag(factor)).sum()
    assert model.neg_log_likelihood == pytest.approx(best.cost + log_norm, abs=1e-3)
    assert (*np.round([best.x[0], errors[0]], 1), *np.round([best.x[1], errors[1]], 3)) == (73.5, 1.0, 0.332, 0.018)


def test_calibrators_are_compared_with_their_hosts(release):
    likelihood, shape = astro.pantheon_plus(release), SMOOTH["lcdm"]
    expected = np.array([38.4, moduli(shape, np.array([0.5]), 0.5)[0]]) - 19.2
    density = stats.multivariate_normal(expected, [[0.04, 0.01], [0.01, 0.09]])
    for each in (likelihood, likelihood.stand_in()):
        assert compiled(each.log_prob, shape, M=-19.2) == pytest.approx(density.logpdf([19.1, 23.0]))
    (panel,) = likelihood.panels()
    assert panel.y - compiled(lambda f: panel.curve(f, panel.x, M=-19.2), shape) == pytest.approx(23 - expected[1])
    random = np.random.default_rng(0)
    mocks = [likelihood.simulate(function(shape), random, M=-19.2).table.y for _ in range(50)]
    assert np.mean(mocks, axis=0) == pytest.approx(expected, abs=0.12)
    assert astro.DATASETS["pantheon-plus-paper"](release).table.y.tolist() == [38.3, 42.2]
    with pytest.raises(ValueError, match="convention must be"):
        astro.pantheon_plus(release, convention="sh0es")


def test_no_measurement_is_counted_twice(release, chronometers):
    union3, desi = astro.union3(), astro.desi_bao()
    for options in ({}, {"convention": "paper"}, {"free_offset": True}):
        pantheon = astro.pantheon_plus(release, **options)
        for parts in ([pantheon, union3], [union3, desi, pantheon], [desi + pantheon, chronometers + union3]):
            with pytest.raises(ValueError, match=r"supernovae that Pantheon\+ and Union3 share"):
                sum(parts)
    for parts in ([desi, astro.desi_bao()], [chronometers, astro.chronometers(systematics=True)], [union3, union3]):
        with pytest.raises(ValueError, match="count those twice"):
            sum(parts)
    mock = chronometers.simulate(function(SMOOTH["lcdm"]), np.random.default_rng(0))
    assert (chronometers + mock).n_data == 64


def test_pantheon_reference_values_with_a_free_offset(data_folder):
    omega_m, chi_squared, _ = best_lcdm(astro.pantheon_plus(data_folder / "pantheon_plus", free_offset=True))
    assert (round(omega_m, 3), round(float(chi_squared), 1)) == (0.332, 1402.9)


def test_chronometers_calibrate_the_sound_horizon(chronometers):
    desi = astro.desi_bao()
    model = esr.fit(astro.LCDM, chronometers + desi, start=[3000, 1500])

    def whitened(a):
        f = function(lambda x: a[0] + a[1] * x**3)
        return jnp.concatenate([chronometers.residuals(f).whitened, desi.residuals(f, h_rd=a[2]).whitened])

    expected = optimize.least_squares(jax.jit(whitened), [3000.0, 1500.0, 100.0], x_scale="jac", ftol=1e-12)
    assert [*model.parameters.values(), model.nuisance["h_rd"]] == pytest.approx(expected.x, rel=1e-4)
    errors = np.sqrt(np.diag(np.linalg.inv(expected.jac.T @ expected.jac)))
    assert list(model.errors.values()) == pytest.approx(errors[:2], rel=0.05)
    assert model.status == "ok"


def test_surveys_keep_their_own_zero_points(survey):
    z, _, mu, _ = survey
    joint = astro.union3() + astro.supernovae(z, mu, 0.1) + astro.supernovae(z, mu, 0.1, offset_name="other")
    assert set(joint.nuisance) == {"union3_offset", "offset", "other"}


def test_own_hubble_table_matches_scipy():
    z, hubble, cov = np.array([0, 0.5, 1]), np.array([70, 90, 125]), 20 * np.eye(3) + 5
    expected = stats.multivariate_normal(np.sqrt(SMOOTH["lcdm"](1 + z)), cov).logpdf(hubble)
    assert compiled(astro.hubble_rates(z, hubble, cov=cov).log_prob, SMOOTH["lcdm"]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: astro.supernovae([0.1, 0], [38, 30], 0.1), "z must be positive, got 0 in row 1"),
        (lambda: astro.supernovae([], [], 0.1), "z has no rows"),
        (lambda: astro.supernovae([0.1, 0.2], [38, np.nan], 0.1), "mu is nan in row 1"),
        (lambda: astro.supernovae([0.1, 0.2], [38], 0.1), "mu must have 2 rows"),
        (lambda: astro.supernovae([0.1, 0.2], [38, 40]), "either error bars"),
        (lambda: astro.supernovae([0.1, 0.2], [38, 40], cov=[[1, 2], [2, 1]]), "not positive definite"),
        (lambda: astro.supernovae([0.1, 0.2], [38, 40], 0.1, z_helio=[0.1, -9]), "z_helio must be above -1"),
        (lambda: astro.hubble_rates([-0.1], [70], 1), "z must not be negative"),
        (lambda: astro.hubble_rates([0.1], [70], 1, cov=[[1]]), "either error bars"),
        (lambda: astro.bao([0.5], [13], ["DA"], 0.1), "one of DM, DH, DV, got 'DA'"),
        (lambda: astro.bao([0.5, 1], [13, 20], "DM", 0.1), "each of the 2 rows"),
        (lambda: astro.w(0.5, omega_m=30), "omega_m must be"),
        (lambda: astro.Om(-2), "above -1"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_derived_quantities_match_constant_w_dark_energy():
    z, omega_m, states = np.array([0, 0.5, 2]), 0.3, np.array([-1, -0.8])

    def derive(state):
        f = function(lambda x: 70**2 * (omega_m * x**3 + (1 - omega_m) * x ** (3 + 3 * state)))
        return [fn(f) for fn in (astro.H0, astro.q0, astro.Om(z), astro.Om(0.5), astro.w(z, omega_m), astro.w(0, 0))]

    hubble, deceleration, diagnostic, lone, state, total = jax.jit(jax.vmap(derive))(states)
    assert hubble == pytest.approx([70, 70])
    assert total == pytest.approx(0.7 * states)
    assert deceleration == pytest.approx((1 + 3 * 0.7 * states) / 2)
    assert state == pytest.approx(np.repeat(states[:, None], 3, axis=1))
    assert diagnostic[0] == pytest.approx([omega_m] * 3)
    assert diagnostic[1, :2] == pytest.approx([0.3 + 0.7 * 0.2, 0.3 + 0.7 * (1.5**0.6 - 1) / (1.5**3 - 1)])
    assert lone == pytest.approx(diagnostic[:, 1])


@pytest.fixture
def release(tmp_path):
    """A folder like the Pantheon+ release, with three supernovae, of which the first is too near."""
    folder = tmp_path / "release"
    folder.mkdir()
    rows = (
        "CID zHD zHEL m_b_corr MU_SH0ES CEPH_DIST IS_CALIBRATOR\n"
        "near 0.005 0.004 12.4 31.6 -9 0\nb 0.1 0.101 19.1 38.3 38.4 1\nc 0.5 0.5 23.0 42.2 -9 0\n"
    )
    (folder / TABLE).write_text(rows)
    (folder / MATRIX).write_text("\n".join(["3", "1", "0", "0", "0", "0.04", "0.01", "0", "0.01", "0.09"]))
    return folder


def assert_is_the_release(likelihood):
    assert likelihood.table.y.tolist() == [19.1, 23.0]
    assert likelihood.table.cov.tolist() == [[0.04, 0.01], [0.01, 0.09]]


def test_release_files_may_be_plain_or_compressed(release):
    for name in (TABLE, MATRIX):
        assert_is_the_release(astro.pantheon_plus(str(release)))
        (release / f"{name}.xz").write_bytes(lzma.compress((release / name).read_bytes()))
        (release / name).unlink()
    assert_is_the_release(astro.pantheon_plus(release))


def test_damaged_release_files_are_named(release):
    (release / MATRIX).write_text("3\n1\n0\n")
    with pytest.raises(ValueError, match=r"SYS\.cov must hold its size, 3, and then 9 entries"):
        astro.pantheon_plus(release)
    (release / MATRIX).unlink()
    with pytest.raises(ValueError, match="holds neither"):
        astro.pantheon_plus(release)
    (release / f"{MATRIX}.xz").write_bytes(lzma.compress(b"3\n1\n0\n")[:-20])
    with pytest.raises(ValueError, match=r"cov\.xz is not a whole file"):
        astro.pantheon_plus(release)
    (release / TABLE).write_text("CID z\na 0.1\n")
    with pytest.raises(ValueError, match="must be a table with the columns"):
        astro.pantheon_plus(release)


@pytest.fixture
def requests_served(release, tmp_path, monkeypatch):
    """Serves `release` on loopback as the place to download from, with an empty cache."""
    served = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            served.append(self.path)

    hashes = {name: hashlib.sha256((release / name).read_bytes()).hexdigest() for name in (TABLE, MATRIX)}
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=release)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(surveys, "PANTHEON_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(surveys, "PANTHEON_FILES", hashes)
        monkeypatch.setenv("BAYES_ESR_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield served
        server.shutdown()


def test_download_happens_once_and_mends_a_damaged_cache(requests_served, tmp_path):
    for _ in range(2):
        assert_is_the_release(astro.pantheon_plus())
    assert requests_served == ["/Pantheon%2BSH0ES.dat", "/Pantheon%2BSH0ES_STAT%2BSYS.cov"]
    (tmp_path / "cache" / "pantheon_plus" / MATRIX).write_text("3\n")
    assert_is_the_release(astro.pantheon_plus())
    assert len(requests_served) == 3


def test_a_wrong_or_missing_download_is_refused(requests_served, release, tmp_path):
    (release / TABLE).write_text("something else")
    with pytest.raises(ValueError, match="hash"):
        astro.pantheon_plus()
    assert not list((tmp_path / "cache" / "pantheon_plus").iterdir())
    (release / TABLE).unlink()
    with pytest.raises(OSError, match="Could not download .* Put the release's files in"):
        astro.pantheon_plus()


def test_the_hashes_are_those_of_the_release(data_folder):
    for name, expected in surveys.PANTHEON_FILES.items():
        (path,) = (data_folder / "pantheon_plus").glob(f"{name}*")
        contents = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        assert hashlib.sha256(contents).hexdigest() == expected
