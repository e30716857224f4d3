import gzip
import lzma

import numpy as np
import openpyxl
import pandas as pd
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, Table
from hypothesis import given
from hypothesis import strategies as st

from bayes_esr import limits, read_covariance, read_table
from bayes_esr.io.tables.numerals import BadCell, to_floats

NAMES = ["z", "H", "H_err"]
VALUES = [[0.07, 0.5, 1.25], [69.0, 88.5, 1177.0], [19.6, 12.0, 18.0]]
CSV = "z,H,H_err\n0.07,69.0,19.6\n0.5,88.5,12\n1.25,1177,18\n"
SPACED = CSV.replace(",", "  ")
EUROPEAN = CSV.replace(",", ";").replace(".", ",")
HEAD, BODY = CSV.split("\n", 1)
SPACED_BODY = SPACED.split("\n", 1)[1]


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.txt"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def read(path, names=NAMES, **options):
    return [column.tolist() for column in read_table(path, names, **options).itercols()]


ORDINARY = {
    "csv": CSV,
    "tabs": CSV.replace(",", "\t"),
    "aligned tabs": HEAD.replace(",", "\t") + "\n" + BODY.replace(",", "\t\t"),
    "semicolons": CSV.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "decimal commas and spaces": EUROPEAN.replace(";", " "),
    "quoted decimal commas": "\n".join('"' + line.replace(";", '","') + '"' for line in EUROPEAN.split()),
    "thousands commas": CSV.replace("1177", '"1,177.0"'),
    "thousands points": EUROPEAN.replace("1177", "1.177,0"),
    "thousands spaces": EUROPEAN.replace("1177", "1\u202f177"),
    "exponents": CSV.replace("0.07", "7E\u221202").replace("1177", "+1.177D3").replace("0.5", ".5"),
    "spaces": SPACED,
    "commented names": "# The expansion rate\n# " + SPACED,
    "commented names first": "#z H H_err\n# one\n# two\n# three\n" + SPACED_BODY,
    "commented names, commas": "# z, H, H_err\n" + SPACED_BODY,
    "commented names over tabs": "# z H H_err\n" + BODY.replace(",", "\t"),
    "commented units over tabs": "#z\tH [km/s]\tH_err (km/s)\n" + BODY.replace(",", "\t"),
    "units in names": "# z H [km/s/Mpc] H_err (km/s/Mpc)\n" + SPACED_BODY,
    "comment at the end of a row": SPACED.replace("12", "12 # the 2nd"),
    "quoted labels": "name z H H_err\n" + "".join(f'"NGC 1" {line}\n' for line in SPACED_BODY.splitlines()),
    "labels between tabs": "\n".join(map(",".join, zip(["name", "M 31", "M 33", "M 87"], CSV.split()))).replace(
        ",", "\t"
    ),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "utf-16": CSV.replace(",", "\t").encode("utf-16"),
    "windows": ("Größe in µm\n" + CSV).replace("\n", "\r\n").encode("cp1252"),
    "old mac": CSV.replace("\n", "\r"),
    "title": "Table 1, from 2022\n\n" + CSV,
    "padded title": "Table 1,,\nRows,3,\n,,\n" + CSV,
    "three-word title": "My own data\n" + SPACED,
    "units row": f"{HEAD}\n-,km/s/Mpc,km/s/Mpc\n{BODY}",
    "empty rows": CSV.replace("12\n", "12\n\n,,\n  \n") + ",,\n",
    "names in another case": " Z , h ,H ERR\n" + BODY,
    "trailing separators": CSV.replace("\n", ",\n"),
    "notes": f'{HEAD},note\n0.07,69.0,19.6,"two\nlines, 3"\n0.5,88.5,12\n1.25,1177,18,\n',
    "footnote": CSV + "\nSource: a survey of 2022\n",
    "excel's hint": "sep=;\n" + EUROPEAN,
    "markdown": "|z|H|H_err|\n|---|---|---|\n" + "".join(f"|{line.replace(',', ' | ')}|\n" for line in BODY.split()),
    "gzip": gzip.compress(CSV.encode(), mtime=0),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_files_give_the_clean_file_s_numbers(write, name):
    path = write(ORDINARY[name])
    assert read(path) == VALUES
    assert [each.tolist() for each in read_table(path).itercols() if each.dtype.kind != "U" and each.any()] == VALUES


@pytest.mark.parametrize("text", [BODY, SPACED_BODY, "# no names are given here\n" + SPACED_BODY])
def test_without_names_the_first_row_is_data(write, text):
    assert read(write(text), ["1", "2", "3"]) == VALUES


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_names_keep_their_letters(write, encoding):
    assert read_table(write(f"Größe,µ (°C),é\n{BODY}".encode(encoding))).colnames == ["Größe", "µ (°C)", "é"]


def test_short_greek_names_are_utf_8(write):
    assert read_table(write(f"z,μ,σ\n{BODY}")).colnames == ["z", "μ", "σ"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace("88.5", ""), r"line 3, column 2 \('H'\): the cell is empty"),
        (CSV.replace("88.5", "8_5"), "line 3, column 2 .*'8_5'"),
        (CSV.replace("88.5", "1.2.2024"), "line 3, column 2"),
        (CSV.replace("88.5", "NaN"), "line 3, column 2 .*'NaN' is not a finite number"),
        (CSV.replace("0.07", "#N/A"), "line 2, column 1 .*#N/A"),
        (CSV.replace("0.07,69.0,19.6", "n/a,n/a,n/a"), "line 2, column 1"),
        (CSV.replace("0.07,69.0,19.6", "0.07,,"), "line 2, column 2"),
        (CSV.replace("0.07,69.0,19.6", "0.07,lost,lost"), "line 2, column 2"),
        (CSV.replace("1.25,1177,18", "x,y,z"), "line 4, column 1"),
        (CSV.replace("1.25,1177,18", "1.25"), "line 4: 1 cells"),
        (CSV.replace("88.5", "88,5"), "line 3: 4 cells"),
        (CSV.replace("88.5", '"88.5'), "line 3: check its quotation marks"),
        (CSV + CSV, "line 5, column 1"),
        (SPACED.replace("69.0", ""), "line 2: 2 cells"),
        (SPACED.replace("88.5", ""), "line 3: 2 cells"),
        (f"{HEAD}\n0,07,69,0,19,6\n0,5,88,5,12,0\n", "3 names for rows of 6"),
        ("z;H;H_err\n1;1,177;2\n2;2,250;3\n", "line 2, column 2 .*1.177 or 1177.*--decimal"),
        ("z;H;H_err\n1;1.177;2\n2;2,5;3\n", "line 2, column 2 .*1.177 or 1177"),
        ("n,z,H,H_err\na,1,2,3\nb,2,3,4\nTotal,3,5,7\n", "line 4: 'Total'"),
        ("z,H,H,H_err\n1,2,3,4\n", "'H' could be column 2 .* or column 3"),
        (CSV.replace("H_err", "error"), "no column 'H_err'. Its columns are: 1 'z', 2 'H', 3 'error'"),
        (HEAD, "no rows"),
        ("", "no rows"),
        (bytes(range(256)), "not a table"),
        (b"PK\x03\x04 cut short", "not an xlsx"),
        (b"\x93NUMPY cut short", "not a whole array"),
        (gzip.compress(CSV.encode(), mtime=0)[:30], "damaged"),
    ],
)
def test_a_fault_is_named_with_its_place(write, text, message):
    with pytest.raises(ValueError, match=message):
        read(write(text))


def test_options_settle_what_a_file_leaves_open(write):
    path = write("1;2\n1,177;3\n2,250;4\n")
    assert read(path, ["1", "2"], header=1, decimal="comma") == [[1.177, 2.25], [3, 4]]
    assert read(path, ["1", "2"], header=0, decimal="point") == [[1, 1177, 2250], [2, 3, 4]]


def test_every_line_that_is_left_out_is_reported(write):
    table = read_table(write("Title\n" + CSV.replace("0.5", "#0.5") + "Source: a survey\n"))
    assert table["z"].tolist() == [0.07, 1.25]
    assert [remark.split(": ")[1] for remark in table.meta["remarks"]] == ["line 1.", "line 4.", "line 6."]


def test_too_many_rows_are_refused(write, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 2)
    with pytest.raises(ValueError, match="more than 2 rows"):
        read(write(CSV))


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.sampled_from(".,"))
def test_numbers_come_back_exactly(values, mark):
    assert to_floats([[repr(value).replace(".", mark) for value in values]], mark)[0].tolist() == values


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1), st.integers(0, 3), st.booleans(), st.booleans())
def test_a_spelling_is_read_rightly_or_refused(integers, places, grouped, european):
    values = [each / 10**places for each in integers]
    cells = [f"{value:{',' * grouped}.{places}f}" for value in values]
    cells = [cell.translate(str.maketrans(",.", ".,")) for cell in cells] if european else cells
    if not any("," in cell for cell in cells) and european and not places:
        return  # 1.234 with nothing else to go on is a decimal
    try:
        assert to_floats([cells])[0].tolist() == values
    except BadCell as error:
        assert "--decimal" in str(error)


@given(st.text('0123456789.,;\t \n"#-eH|', max_size=60))
def test_garbage_is_read_or_refused(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "garbage.csv"
    path.write_text(text)
    try:
        columns = read(path, ["1", "2"])
    except ValueError as error:
        assert "garbage.csv" in str(error)
    else:
        assert np.isfinite(columns).all()


@pytest.mark.parametrize("kind", ["ascii.ecsv", "ascii.mrt", "fits"])
def test_astropy_formats(tmp_path, kind):
    table = Table(VALUES, names=NAMES)
    table["gappy"] = MaskedColumn([1, 2, 3], mask=[False, True, False])
    table.write(tmp_path / "table", format=kind)
    assert read(tmp_path / "table") == VALUES
    with pytest.raises(ValueError, match="row 2, column 4 .*empty"):
        read(tmp_path / "table", ["z", "gappy"])


def test_fits_extensions_are_chosen_by_name(tmp_path):
    parts = [fits.BinTableHDU(Table(np.array(VALUES).T * k, names=NAMES), name=f"T{k}") for k in (2, 1)]
    fits.HDUList([fits.PrimaryHDU(), *parts]).writeto(tmp_path / "two.fits")
    assert read(tmp_path / "two.fits", sheet="t1") == VALUES
    with pytest.raises(ValueError, match="T2, T1.*--sheet"):
        read(tmp_path / "two.fits")


def test_npy(tmp_path):
    np.save(tmp_path / "plain.npy", np.array(VALUES).T)
    np.save(tmp_path / "named.npy", Table(VALUES, names=NAMES).as_array())
    assert read(tmp_path / "plain.npy", ["1", "2", "3"]) == read(tmp_path / "named.npy") == VALUES


def test_a_workbook_with_notes_a_title_and_numbers_as_text(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Data")
    for row in [[], ["A title"], [None, *NAMES], [None, "0,07", 69, 19.6], [], [None, 0.5, 88.5, 12]]:
        sheet.append(row)
    sheet.append([None, 1.25, 1177, "18"])
    book.save(tmp_path / "book.xlsx")
    assert read(tmp_path / "book.xlsx") == VALUES
    sheet["C6"] = None
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(ValueError, match="sheet 'Data', row 6, column 3 .*empty"):
        read(tmp_path / "book.xlsx")


COVARIANCE = np.array([[2, 0.5, 0], [0.5, 3, -1e-3], [0, -1e-3, 4]])
WRITERS = {
    "square": lambda path: np.savetxt(path, COVARIANCE, header="a comment"),
    "csv": lambda path: np.savetxt(path, COVARIANCE, delimiter=","),
    "npy": lambda path: np.save(path.open("wb"), COVARIANCE),
    "size and entries": lambda path: np.savetxt(path, [3, *COVARIANCE.ravel()], fmt="%g"),
    "entries": lambda path: np.savetxt(path, COVARIANCE.ravel()),
    "size and rows": lambda path: np.savetxt(path, COVARIANCE, header="3", comments=""),
    "xz": lambda path: path.write_bytes(lzma.compress("\n".join(map(str, [3, *COVARIANCE.ravel()])).encode())),
    "pandas": lambda path: pd.DataFrame(COVARIANCE).to_csv(path),
    "pandas without an index": lambda path: pd.DataFrame(COVARIANCE).to_csv(path, index=False),
    "labels": lambda path: pd.DataFrame(COVARIANCE, NAMES, NAMES).to_csv(path, sep=";", decimal=","),
}


@pytest.mark.parametrize("name", WRITERS)
def test_covariances(tmp_path, name):
    WRITERS[name](tmp_path / "cov")
    assert np.array_equal(read_covariance(tmp_path / "cov", 3), COVARIANCE)
    with pytest.raises(ValueError, match="4 rows of data need"):
        read_covariance(tmp_path / "cov", 4)


def test_real_tables_agree_with_numpy(data_folder):
    for name, keys, options in [
        ("nist/Misra1a.dat", ["y", "x"], {"skiprows": 60}),
        ("sparc/RAR.dat", ["gbar", "gobs", "e_gbar", "e_gobs"], {}),
        ("sparc/RAR.mrt", ["gbar", "e_gbar", "gobs", "e_gobs"], {"skiprows": 13}),
        ("pantheon_plus/Pantheon+SH0ES.dat", ["zHD", "MU_SH0ES"], {"skiprows": 1, "usecols": (2, 10)}),
    ]:
        assert read(data_folder / name, keys) == np.loadtxt(data_folder / name, **options).T.tolist()
