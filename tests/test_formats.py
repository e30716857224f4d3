"""The formats of astronomy: their names, units and nulls, and covariances in npz files."""

import gzip

import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits, votable
from astropy.table import MaskedColumn, QTable, Table

import bayes_esr as esr

ROWS = [[0.5, 1.25, 30.0], [1.0, 2.5, 40.0], [1.5, 3.75, 50.0]]
NAMES, UNITS = ["r", "flux", "err"], [u.kpc, u.Jy, u.mJy]
WRITTEN = ["ascii.ecsv", "ascii.mrt", "ascii.ipac", "fits", "votable"]
RULE = "-" * 80
IPAC = """\\fixlen = T
\\ a comment
|     r|   flux|    err|
|double| double| double|
|   kpc|     Jy|    mJy|
|  null|   -999|   null|
    0.5    1.25    30.0
    1.0    2.50    40.0
    1.5    3.75    50.0
"""
SEXTRACTOR = """#   1 NUMBER          Running object number
#   2 MAG_APER        Fixed aperture magnitude vector     [mag]
#   4 FLUX_AUTO       Flux within an elliptical aperture  [count]
         1  20.5  20.1   150.25
         2  21.5  99.0    60.50
"""
FITRES = """# zHD = redshift, MU = distance modulus
DOCUMENTATION:
  PURPOSE: three light curves
DOCUMENTATION_END:
NVAR: 4

VARNAMES: CID zHD MU MUERR
SN: 2003it  0.025 35.1 0.16
SN: 1249    0.31  41.0 0.12

SN: 1250    0.52  42.4 0.21
END:
"""


def description(columns):
    head = ["Byte-by-byte Description of file: table1.dat", RULE, "   Bytes Format Units Label Explanations", RULE]
    return "\n".join([*head, *columns, RULE, ""])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table1.dat"


def read(path, text, *columns, **options):
    path.write_text(text)
    return esr.read_table(path, columns or None, **options)


def rows(table):
    return [list(row) for row in table.iterrows()]


@pytest.mark.parametrize("kind", WRITTEN)
@pytest.mark.parametrize("compressed", [False, True])
def test_names_units_and_numbers_come_back(path, kind, compressed):
    Table(rows=ROWS, names=NAMES, units=UNITS).write(path, format=kind)
    if compressed:
        path.write_bytes(gzip.compress(path.read_bytes()))
    for table in esr.read_table(path), esr.read_table(path, [1, "FLUX", "3"]):
        assert table.colnames == NAMES and rows(table) == ROWS
        assert [column.unit for column in table.itercols()] == UNITS


@pytest.mark.parametrize("kind", WRITTEN)
@pytest.mark.parametrize("values", [[1, 2, 3], [1.5, 2.5, 3.5]])
def test_a_null_is_masked_and_is_refused_only_if_it_is_used(path, kind, values):
    Table({"r": [1.0, 2, 3], "gappy": MaskedColumn(values, mask=[0, 1, 0])}).write(path, format=kind)
    assert esr.read_table(path)["gappy"].tolist() == [values[0], None, values[2]]
    assert len(esr.read_table(path, ["r"])) == 3
    with pytest.raises(ValueError, match=r"row 2, column 2 \('gappy'\): .*null"):
        esr.read_table(path, ["r", "gappy"])


@pytest.mark.parametrize("null", ["-999", "-999.0"])
def test_an_ipac_null_is_known_by_its_value(path, null):
    assert rows(read(path, IPAC)) == ROWS
    assert read(path, IPAC.replace("  2.50", null.rjust(6)))["flux"].tolist() == [1.25, None, 3.75]


@pytest.mark.parametrize("lines", [1, 2, 3])
def test_an_ipac_header_may_be_short(path, lines):
    text = IPAC.splitlines(keepends=True)
    table = read(path, "".join(text[2 : 2 + lines] + text[6:]))
    assert table.colnames == NAMES and rows(table) == ROWS


@pytest.mark.parametrize("encoding", ["tabledata", "binary", "binary2"])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_a_votable_s_declared_null(path, encoding, dtype):
    document = votable.from_table(Table({"flux": np.array([1, -999, 3], dtype)}))
    document.get_first_table().fields[0].values.null = -999
    document.to_xml(str(path), tabledata_format=encoding)
    assert esr.read_table(path)["flux"].tolist() == [1, None, 3]


def test_a_votable_s_tables_are_chosen_by_name(path):
    document = votable.from_table(Table({"a": [1.0]}), table_id="first")
    document.resources.extend(votable.from_table(Table({"b": [2.0]}), table_id="second").resources)
    document.to_xml(str(path))
    assert rows(esr.read_table(path, ["b"])) == rows(esr.read_table(path, sheet=2)) == [[2]]
    with pytest.raises(ValueError, match="several tables.*--sheet"):
        esr.read_table(path)


def test_fits_nulls_in_scaled_and_in_ascii_columns(path):
    part = fits.BinTableHDU.from_columns([fits.Column("a", "I", null=-999, array=np.array([2, -999, 6], "i2"))])
    part.writeto(path)
    fits.setval(path, "TSCAL1", value=0.5, ext=1)
    assert esr.read_table(path)["a"].tolist() == [1, None, 3]
    column = fits.Column("a", "F6.1", unit="Jy", null="-999.0", array=[1, -999, 3])
    fits.TableHDU.from_columns([column]).writeto(path, overwrite=True)
    table = esr.read_table(path)
    assert table["a"].tolist() == [1, None, 3] and table["a"].unit == u.Jy


@pytest.mark.parametrize("above", ["", "# From a run of 2021\n"])
def test_sextractor(path, above):
    table = read(path, above + SEXTRACTOR)
    assert table.colnames == ["NUMBER", "MAG_APER", "MAG_APER_1", "FLUX_AUTO"]
    assert [column.unit for column in table.itercols()] == [None, u.mag, u.mag, u.count]
    assert table["MAG_APER_1"].tolist() == [20.1, None] and table["FLUX_AUTO"].tolist() == [150.25, 60.5]


def test_numbered_notes_are_not_a_sextractor_header(path):
    assert read(path, "# z H\n# 1 From ages\n# 2 From BAO\n0.1 70\n0.2 75\n").colnames == ["z", "H"]


@pytest.mark.parametrize(
    "text", [FITRES, FITRES.replace("SN:", "ROW:"), FITRES.replace("VARNAMES", "VARLIST").replace("SN:", "OBS:")]
)
def test_snana_names_come_from_their_own_line(path, text):
    assert rows(read(path, text, "zHD", "MU")) == [[0.025, 35.1], [0.31, 41.0], [0.52, 42.4]]
    assert read(path, text).colnames[1:] == ["CID", "zHD", "MU", "MUERR"]


MRT = description([" 1- 6 A6 --- Name Its name", " 8-12 F5.2 kpc r Radius", "14-18 F5.1 km/s v ?=-99 Speed"])
GALAXIES = "NGC 55  1.25  10.5\nIC 10  12.50 -99.0\n"


def test_an_mrt_is_read_by_its_bytes(path):
    table = read(path, MRT + GALAXIES + "\n")
    assert table["Name"].tolist() == ["NGC 55", "IC 10"] and table["v"].tolist() == [10.5, None]


@pytest.mark.parametrize(
    "body", ["A        1.25  10.5\nB       12.75 -20.5\n", "A      1.25 10.5\nB     12.75 -20.5\n"]
)
def test_wrong_byte_positions_give_way_to_spaces_or_are_refused(path, body):
    table = read(path, MRT + body, "r", "v")
    assert rows(table) == [[1.25, 10.5], [12.75, -20.5]] and table["v"].unit == u.km / u.s
    with pytest.raises(ValueError, match="not a valid MRT table"):
        read(path, MRT + body.replace("A  ", "A 1"))


def test_a_readme_describes_the_table_beside_it(path):
    path.with_name("ReadMe").write_text(f"J/A+A/1/1 A catalogue\n{'=' * 80}\n{MRT}\n(End)\n")
    table = read(path, GALAXIES)
    assert table["r"].quantity.to_value(u.pc).tolist() == [1250, 12500] and table["v"].tolist() == [10.5, None]
    assert read(path.with_name("other.csv"), "a,b\n1,2\n").colnames == ["a", "b"]


def test_a_unit_in_another_format_s_notation_is_still_known(path):
    table = read(path, MRT.replace("km/s", "km*s**-1").replace("kpc", "furlongs") + GALAXIES)
    assert table["v"].unit == u.km / u.s and isinstance(table["r"].unit, u.UnrecognizedUnit)


def test_a_name_too_many_is_left_over(path):
    text = "#name z mb dmb biascor\nbin0 0.05 36.6 0.1\nbin1 0.1 38.2 0.2\n"
    for table in read(path, text, "z", "mb"), read(path, text, "z", "mb", header=1), read(path, text)["z", "mb"]:
        assert rows(table) == [[0.05, 36.6], [0.1, 38.2]]
        assert "biascor" in table.meta["remarks"][0]
    with pytest.raises(ValueError, match="no column 'biascor'"):
        read(path, text, "z", "biascor")


@pytest.mark.parametrize("comment", ["# columns z H err", "# z versus H today", "# z km/s H err", "Star name z H"])
def test_a_sentence_does_not_name_the_columns(path, comment):
    with pytest.raises(ValueError, match="No line of names"):
        read(path, f"{comment}\n0.1 70 5\n0.2 75 6\n", "z", "H")


def test_a_number_is_a_column_s_number_whatever_the_names(path):
    assert rows(read(path, "# Table 3 data\n1 2 3\n4 5 6\n", 3)) == [[3], [6]]
    assert rows(read(path, "# year,band,2020\n1,2,3\n", "2020")) == [[3]]


def test_a_whole_table_keeps_text_gaps_and_long_identifiers(path):
    table = read(path, "id;name;v;v\n4295806720038512641;M 31;1,5;1\n7;M 33;;2\n8;n/a;NaN;3\n")
    assert table.colnames == ["id", "name", "v", "v_1"]
    assert table["id"][0] == 4295806720038512641
    assert table["name"].tolist() == ["M 31", "M 33", "n/a"] and table["v"].tolist() == [1.5, None, None]


def test_an_npz_of_vectors_is_a_table(tmp_path):
    np.savez(tmp_path / "table.npz", **dict(zip(NAMES, np.transpose(ROWS))))
    assert rows(esr.read_table(tmp_path / "table.npz", NAMES)) == ROWS


COVARIANCE = np.array([[0.02, 0.005, 0.001], [0.005, 0.03, -0.002], [0.001, -0.002, 0.04]])
INVERSE, UPPER = np.linalg.inv(COVARIANCE), np.triu_indices(3)


@pytest.mark.parametrize(
    ("arrays", "inverse"),
    [
        ({"nsn": [3], "cov": INVERSE[UPPER].astype("f4"), "allow_pickle": False}, None),
        ({"nsn": [3], "cov": COVARIANCE[UPPER]}, False),
        ({"cov": INVERSE[UPPER]}, True),
        ({"cov": COVARIANCE, "mean": np.ones(3)}, None),
        ({"cov": COVARIANCE, "inv_cov": INVERSE}, None),
        ({"arr_0": COVARIANCE}, None),
        ({"arr_0": INVERSE}, True),
        ({"precision": INVERSE}, None),
        ({"invcov": INVERSE[UPPER]}, None),
    ],
)
def test_an_npz_covariance(tmp_path, arrays, inverse):
    np.savez_compressed(tmp_path / "cov.npz", **arrays)
    assert esr.read_covariance(tmp_path / "cov.npz", inverse=inverse) == pytest.approx(COVARIANCE, rel=1e-5)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"nsn": [3], "cov": COVARIANCE[UPPER]}, "or the inverse.*--cov-inverse"),
        ({"cov": INVERSE[UPPER]}, "or the inverse"),
        ({"matrix": COVARIANCE}, "or the inverse"),
        ({"cov_stat": COVARIANCE, "cov_sys": COVARIANCE}, "one matrix.*cov_stat, cov_sys"),
        ({"nsn": [4], "cov": INVERSE[UPPER]}, "not the triangle"),
        ({"precision": -INVERSE}, "not positive definite"),
    ],
)
def test_an_npz_that_leaves_its_meaning_open_is_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "cov.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        esr.read_covariance(tmp_path / "cov.npz")


@pytest.mark.parametrize("kind", ["ascii.ecsv", "fits"])
def test_a_covariance_keeps_its_unit(path, kind):
    QTable(list(COVARIANCE * u.mJy**2)).write(path, format=kind)
    assert esr.read_covariance(path).to_value(u.Jy**2) == pytest.approx(COVARIANCE * 1e-6, abs=0, rel=1e-12)


def test_the_des_inverse_gives_the_error_bars_of_its_table(data_folder):
    path = data_folder / "des/DES-Dovekie_HD.csv"
    expected = np.loadtxt(path, skiprows=9, usecols=(3, 5, 6))
    assert rows(esr.read_table(path, ["zHD", "MU", "MUERR"])) == expected.tolist()
    cov = esr.read_covariance(data_folder / "des/STATONLY.npz")
    assert np.sqrt(np.diag(cov)) == pytest.approx(expected[:, 2], rel=1e-6)


def test_real_tables_with_faulty_headers(data_folder):
    for name, keys, options in [
        ("sparc/SPARC_Lelli2016c.mrt", ["D", "L[3.6]", "Vflat", "Q"], {"skiprows": 98, "usecols": (2, 7, 15, 17)}),
        ("union3/union3_lcparam_full.txt", ["zcmb", "mb"], {"usecols": (1, 4)}),
    ]:
        assert rows(esr.read_table(data_folder / name, keys)) == np.loadtxt(data_folder / name, **options).tolist()
