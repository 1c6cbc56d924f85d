import gzip
import io
from datetime import datetime, timedelta

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from lcm.errors import InputError
from pipelines.importers import table
from pipelines.importers.options import Options

CLEAN = "scene,label,x,size,tone\n1,cube,0.5,1200.25,red\n2,cube,1.125,4,red\n1,café,-0.25,,blue\n"
SCENES = {
    "1": {
        "objects": [
            {"label": "cube", "attributes": {"x": 0.5, "size": 1200.25, "tone": "red"}},
            {"label": "café", "attributes": {"x": -0.25, "size": None, "tone": "blue"}},
        ]
    },
    "2": {"objects": [{"label": "cube", "attributes": {"x": 1.125, "size": 4, "tone": "red"}}]},
}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def scenes(content, **options):
        path = tmp_path / "table.csv"
        if isinstance(content, pa.Table):
            pyarrow.parquet.write_table(content, path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return {s.key: s.truth for _, job in table.convert(str(path), Options(**options)).jobs for s in job()}

    return scenes


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Objects, by scene\n\n" + CLEAN,
    "padded title": "Export;2024;;;\n;;;;\n" + GERMAN,
    "sep line": "sep=;\n" + GERMAN,
    "empty rows": CLEAN.replace("\n", "\n,,,,\n  \n"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "letter case": CLEAN.replace("scene,label", "Scene ID,LABEL").replace("2,cube", "2.0,Cube"),
    "missing as a word": CLEAN.replace(",,", ",N/A,"),
    "typography": CLEAN.replace("-", "−").replace("é", "e\u0301"),
    "gzip": gzip.compress(CLEAN.encode()),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "aligned with spaces": "Objects of the first of two days\n" + CLEAN.replace(",,", ",NA,").replace(",", " \t  "),
    "spaces and decimal commas": GERMAN.replace(";;", ";NA;").replace(";", " "),
    "NumPy's header": "# " + CLEAN.replace(",,", ",nan,").replace(",", " "),
    "quotes after spaces": "\n".join(", ".join(f'"{cell}"' for cell in row.split(",")) for row in CLEAN.splitlines()),
    "some trailing separators": CLEAN.replace("4,red", "4,red,,"),
    "a margin": "".join(f",,{line},\n" for line in CLEAN.splitlines()),
    "repeated header": CLEAN.replace("2,cube", "scene,label,x,size,tone\n2,cube"),
    "comment and footnote": CLEAN.replace("2,cube", "# checked\n2,cube") + "\nSource: our lab,,,,\n",
    "units": CLEAN.replace("1200.25", "1200.25 kg").replace(",4,", ",4kg,"),
    "row numbers": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_scenes(read, form):
    assert read(SAVED[form]) == SCENES


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("x;y\n1,234;2\n", r"line 2, column 'x': '1,234' .* --decimal"),
        ("x;y\n1.234;2\n", r"line 2, column 'x': '1\.234' .* --decimal"),
        (CLEAN.replace("1.125", "about 1"), r"line 3, column 'x': 'about 1' is not a plain number"),
        (CLEAN.replace("1.125", "inf"), "line 3, column 'x'"),
        (CLEAN.replace("1.125", "1e999"), "too large"),
        ("x,y\n3 kg,1\n4 g,2\n", "line 3, column 'x': '4 g' has another unit"),
        (CLEAN.replace("tone\n", "tone\n0,,m,m,\n"), "line 2, column 'x'"),
        (CLEAN.replace("tone\n", "tone\n-,-,-,-,-\n"), "line 2 .* row of units"),
        (CLEAN.replace("0.5", "0,5"), "line 2 has 6 cells"),
        (CLEAN[:-8], "line 4 has 3 cells"),
        (CLEAN + "Total,,1.375,1204.25,\n", "line 5 is a row of totals"),
        (CLEAN.replace("2,cube", ",cube"), "line 3 names no scene"),
        (CLEAN.replace("size", "x"), "two columns are named 'x'"),
        (CLEAN.replace(",x,", ",,"), "every column a name"),
        (CLEAN.replace("café", '"café'), "quote"),
        (CLEAN.partition("\n")[2], "every column a name"),
        (CLEAN.partition("\n")[0], "no rows"),
        (CLEAN.encode("utf-16"), "save it as CSV UTF-8"),
        (CLEAN.encode("utf-16-le").replace(b"\xe9", b"e"), "--encoding"),
        (CLEAN.encode("cp1252"), "--encoding"),
        (gzip.compress(CLEAN.encode())[:-9], "gzip file is damaged"),
        (b"PK\x03\x04 and no more", "workbook"),
        ("66 96\n28 91\n", "line 1 holds the value '66'.*--columns"),
        ("s1,cube,3\ns1,cube,4\ns2,ball,5\n", "line 1 holds the value 's1'.*--columns"),
        (CLEAN.replace("red\n2", '"red\n2').replace("blue", '"blue'), "line 2: a quote"),
        (CLEAN.replace("red\n2", '"dark\nred"\n\n2').replace("1.125", "*"), "line 5, column 'x': '\\*'.*--missing"),
        (pa.table([[1], [2]], names=["a", "a"]), "two columns are named 'a'"),
        ("", "empty"),
        ("scene,x\n" + "1,2\n" * 256, "has 256 rows"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_a_doubtful_table_names_the_cause(read, content, cause):
    with pytest.raises(InputError, match=rf"table\.csv: .*{cause}"):
        read(content)


def test_options_settle_what_the_table_does_not(read):
    found = read("shot;kind;x\na.b;7;1,234\n", scene="Shot", label="kind", decimal=",")
    assert found == {"a%2Eb": {"objects": [{"label": "7", "attributes": {"x": 1.234}}]}}
    with pytest.raises(InputError, match="--label 'type' is not one of kind, shot, x"):
        read("shot;kind;x\na;7;1\n", label="type")


def test_without_a_scene_column_each_row_is_a_scene(read):
    assert [scene["objects"] for scene in read("x\n1\n2.5\n").values()] == [
        [{"attributes": {"x": x}}] for x in (1, 2.5)
    ]


def test_parquet_gives_the_same_scenes(read):
    columns = {
        "scene": [1, 2, 1],
        "label": pa.array(["cube", "cube", "café"]).dictionary_encode(),
        "x": pa.array([0.5, 1.125, -0.25], pa.float32()),
        "size": [1200.25, 4, float("nan")],
        "tone": ["red", "red", "blue"],
    }
    assert read(pa.table(columns)) == SCENES


def test_a_column_that_never_differs_within_a_scene_belongs_to_the_scene(read):
    rows = [f"{n // 2},{n // 2 / 4},{n},{int(n < 2)},9" for n in range(100)]
    scene = read("\n".join(["scene,light,x,rare,constant", *rows]))["3"]
    assert scene["scene"] == {"light": 0.75}
    assert scene["objects"][1] == {"attributes": {"x": 7, "rare": 0, "constant": 9}}


def test_options_read_what_is_refused_without(read):
    assert read(CLEAN.encode("cp1252"), encoding="cp1252") == read(CLEAN.encode("utf-16"), encoding="utf-16") == SCENES
    assert read(CLEAN.partition("\n")[2], columns="scene,label,x,size,tone") == SCENES
    assert read(CLEAN.replace(",,", ",*,"), missing="*") == read(CLEAN.replace(",,", ",-99.0,"), missing=-99) == SCENES
    assert read(CLEAN.replace("\n", ",1 2 3\n").replace("tone,1 2 3", "tone,junk"), drop="Junk") == SCENES
    with pytest.raises(InputError, match="--columns gives 2 names for the 5 cells of line 1"):
        read(CLEAN.partition("\n")[2], columns="a,b")


def test_scenes_keep_the_order_of_the_file_and_carry_their_group_and_time(read):
    scenes = read("walk,t,x\nb,2,0.5\na,1.5,0.25\nb,2,0.75\nb,1,1\n", group="walk", time="t")
    found = [(key, scene["group"], scene["time"], len(scene["objects"])) for key, scene in scenes.items()]
    assert found == [("b/2", "b", 2, 2), ("a/1%2E5", "a", 1.5, 1), ("b/1", "b", 1, 1)]


def test_everything_left_out_is_counted_with_its_reason(tmp_path):
    rows = "".join(f"{n},{n + 7},{n / 3},see page {n},\n" for n in range(12))
    (tmp_path / "table.csv").write_text(f"Title\n,id,x,Notes,spare\n{rows},,,,\n")
    assert table.convert(str(tmp_path), Options()).left_out == {
        "lines above the header": 1,
        "empty rows": 1,
        "cells of column 'Unnamed: 0': row numbers": 12,
        "cells of column 'id': ids": 12,
        "cells of column 'Notes': remarks": 12,
        "cells of column 'spare': empty": 12,
    }


def saved(book):
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_a_workbook_gives_the_scenes_of_its_one_sheet_of_numbers(read):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Objects")
    rows = [[], ["Objects"], ["scene", "label", "x", "size", "tone"], [1, "café", -0.25, None, "blue"]]
    for row in [*rows[:3], [1, "cube", 0.5, 1200.25, "red"], [2, None, 1.125, "4", "red"], [], rows[3]]:
        sheet.append([None, *row])
    sheet.merge_cells("C4:C5")
    assert read(saved(book)) == SCENES

    other = book.create_sheet("Times")
    other.append(["start", "took"])
    other.append([datetime(1970, 1, 2, 0, 1), timedelta(days=1, minutes=2)])
    other.append([datetime(1970, 1, 3), 7])
    with pytest.raises(InputError, match="give --sheet, with one of 'Sheet', 'Objects'"):
        read(saved(book))
    other["B3"] = timedelta(seconds=7)
    found = [scene["objects"][0]["attributes"] for scene in read(saved(book), sheet="Times").values()]
    assert found == [{"start": 86460, "took": 86520}, {"start": 172800, "took": 7}]
    sheet["D5"] = "#DIV/0!"
    with pytest.raises(InputError, match="row 5, column 'x': '#DIV/0!'"):
        read(saved(book), sheet="Objects")
