"""Published measurements of the expansion, as likelihoods. The bundled ones are credited in data/SOURCES.txt."""

import lzma
from os import PathLike
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import numpy as np

from bayes_esr.astro.acoustic import AcousticScale, bao
from bayes_esr.astro.distances import as_redshifts
from bayes_esr.astro.hubble import hubble_rates
from bayes_esr.astro.supernova import Supernovae, supernovae
from bayes_esr.likelihoods import Gaussian, Likelihood, as_vector, cache_folder

_DATA = Path(__file__).parent / "data"
PANTHEON_URL = (
    "https://raw.githubusercontent.com/PantheonPlusSH0ES/DataRelease/main/Pantheon%2B_Data/4_DISTANCES_AND_COVAR/"
)
PANTHEON_FILES = {  # the table, then its covariance, each with its SHA-256
    "Pantheon+SH0ES.dat": "1cb0fc379ef066afdc2ffd1857681cc478024570d8a3eba284fb645775198cf8",
    "Pantheon+SH0ES_STAT+SYS.cov": "abf806d966485e64afdb359c87bffc0ecc00d05eff0a31ced66f247385df0fdc",
}
_PANTHEON_COLUMNS = ("zHD", "zHEL", "m_b_corr", "MU_SH0ES")
_CALIBRATOR_COLUMNS = ("IS_CALIBRATOR", "CEPH_DIST")
_LEAST_REDSHIFT = 0.01  # below it, peculiar velocities rival the expansion
_CHRONOMETERS = "the 32 cosmic chronometers"
_SHARED_SUPERNOVAE = "the supernovae that Pantheon+ and Union3 share"

_Survey = TypeVar("_Survey", bound=Likelihood)


def _holding(likelihood: _Survey, *sources: str) -> _Survey:
    likelihood.sources = frozenset(sources)
    return likelihood


def chronometers(systematics: bool = False) -> Gaussian:
    """Return the likelihood of 32 values of H(z) from the ages of galaxies (Moresco et al. 2022).

    Here f is H^2 in (km/s/Mpc)^2, and x = 1 + z.

    Args:
        systematics: add the errors of the initial mass function and of the stellar population model (Moresco
            et al. 2020). Each is fully correlated among the 15 rows that use the 4000 angstrom break.
    """
    table = np.genfromtxt(_DATA / "moresco2022_table1.csv", delimiter=",", names=True, dtype=None)
    z, hubble, errors = table["z"], table["H"], table["H_err"]
    if not systematics:
        return _holding(hubble_rates(z, hubble, errors), _CHRONOMETERS)
    budget = np.genfromtxt(_DATA / "moresco2020_systematics.dat", names=True)
    percentages = np.array([np.interp(z, budget["z"], budget[source]) for source in ("IMF", "mod_ooo")])
    shifts = percentages / 100 * hubble * (table["method"] == "D")
    return _holding(hubble_rates(z, hubble, cov=np.diag(errors**2) + shifts.T @ shifts), _CHRONOMETERS)


def desi_bao() -> AcousticScale:
    """Return the likelihood of 13 BAO distances from DESI DR2 (2025), with the nuisance "h_rd".

    Only f / f(1) = (H / H0)^2 matters, and x = 1 + z.
    """
    path = _DATA / "desi_dr2_gaussian_bao_ALL_GCcomb_mean.txt"
    z, ratios = np.loadtxt(path, usecols=(0, 1), unpack=True)
    quantities = [name.removesuffix("_over_rs") for name in np.loadtxt(path, "U16", usecols=2)]
    cov = np.loadtxt(_DATA / "desi_dr2_gaussian_bao_ALL_GCcomb_cov.txt")
    return _holding(bao(z, ratios, quantities, cov=cov), "the DESI DR2 distances")


def union3() -> Supernovae:
    """Return the likelihood of 22 binned moduli (Rubin et al. 2023), with the nuisance "union3_offset".

    Only f / f(1) = (H / H0)^2 matters, and x = 1 + z.
    """
    z, mu = np.loadtxt(_DATA / "union3_lcparam_full.txt", usecols=(1, 4), unpack=True)
    cov = _read_matrix(_DATA / "union3_mag_covmat.txt", len(z))
    return _holding(supernovae(z, mu, cov=cov, offset_name="union3_offset"), "the Union3 moduli", _SHARED_SUPERNOVAE)


def pantheon_plus(
    folder: str | PathLike[str] | None = None, *, convention: str = "collaboration", free_offset: bool = False
) -> Supernovae:
    """Return the likelihood of the Pantheon+ light curves, with their full covariance (Brout et al. 2022).

    Here f is H^2 in (km/s/Mpc)^2, and x = 1 + z.

    Args:
        folder: holds the release's Pantheon+SH0ES.dat and Pantheon+SH0ES_STAT+SYS.cov, each plain or with .xz
            added. By default they are downloaded once into the cache, and checked by hash.
        convention: "collaboration" is the likelihood of Brout et al., with the absolute magnitude as the nuisance
            "M". The 77 light curves in Cepheid hosts are compared with those hosts' distances, and the 1580 others
            above z = 0.01 with f. "paper" is that of arXiv:2211.11461, on the 1590 above z = 0.01: the SH0ES
            calibration is taken as exact, and heliocentric redshifts are not used.
        free_offset: in either convention, leave out the calibration and fit the 1590 with the nuisance
            "pantheon_offset", so that only f / f(1) matters.
    """
    if convention not in ("collaboration", "paper"):
        raise ValueError(f'convention must be "collaboration" or "paper", got {convention!r}.')
    has_hosts = convention == "collaboration" and not free_offset
    table_path, cov_path = (_download(name) if folder is None else _find(folder, name) for name in PANTHEON_FILES)
    table = _read_columns(table_path, _PANTHEON_COLUMNS + _CALIBRATOR_COLUMNS * has_hosts)
    is_calibrator = table[:, 4] == 1 if has_hosts else np.full(len(table), False)
    kept = ~(table[:, 0] <= _LEAST_REDSHIFT) | is_calibrator  # a NaN stays, to be reported
    z, z_helio, magnitudes, mu = table[kept, :4].T
    cov = _read_matrix(cov_path, len(table))[np.ix_(kept, kept)]
    if free_offset:
        survey = supernovae(z, magnitudes, cov=cov, z_helio=z_helio, offset_name="pantheon_offset")
    elif not has_hosts:
        survey = supernovae(z, mu, cov=cov, free_offset=False)
    elif is_calibrator.any():
        hosts = np.where(is_calibrator, as_vector("CEPH_DIST", np.where(is_calibrator, table[:, 5], 0)), np.nan)[kept]
        magnitudes, z_helio = as_vector("m_b_corr", magnitudes), as_vector("zHEL", z_helio)
        survey = Supernovae(as_redshifts(z), magnitudes, None, cov, z_helio, "M", hosts)
    else:
        raise ValueError(f"{table_path} has no row with IS_CALIBRATOR = 1, so nothing fixes H0. Use free_offset=True.")
    return _holding(survey, "the Pantheon+ light curves", _SHARED_SUPERNOVAE)


def _read_columns(path: Path, names: tuple[str, ...]) -> np.ndarray:
    try:
        header = np.loadtxt(path, str, max_rows=1).tolist()
        return np.loadtxt(path, skiprows=1, usecols=[header.index(name) for name in names], ndmin=2)
    except (ValueError, EOFError, lzma.LZMAError) as error:
        raise ValueError(f"{path} must be a table with the columns {names}: {error}.") from error


def _read_matrix(path: Path, rows: int) -> np.ndarray:
    """Read a file that holds a matrix's size, and then one entry a line."""
    try:
        values = np.loadtxt(path, ndmin=1)
    except (ValueError, EOFError, lzma.LZMAError) as error:
        raise ValueError(f"{path} is not a whole file of numbers: {error}. Fetch it again.") from error
    if values.shape != (1 + rows**2,):
        raise ValueError(
            f"{path} must hold its size, {rows}, and then {rows**2:,} entries, got {values.size:,} numbers. "
            "Fetch it again, with its table."
        )
    return values[1:].reshape(rows, rows)


def _find(folder: str | PathLike[str], name: str) -> Path:
    for path in (Path(folder).expanduser() / (name + suffix) for suffix in ("", ".xz")):
        if path.is_file():
            return path
    raise ValueError(f"{folder} holds neither {name} nor {name}.xz. Name their folder, or none to download them.")


def _download(name: str) -> Path:
    import pooch

    url, folder = PANTHEON_URL + quote(name), cache_folder("pantheon_plus")
    try:
        return Path(pooch.retrieve(url, f"sha256:{PANTHEON_FILES[name]}", name, folder))
    except OSError as error:  # which includes every error of the network
        raise OSError(
            f"Could not download {url}: {error}. Put the release's files in {folder}, or give their own folder to "
            "pantheon_plus."
        ) from error
