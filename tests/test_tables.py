import json
import subprocess
import sys

import pytest

import modellens as ml
from modellens import tables
from modellens.cli import main

CLEAN = "label,prediction,subgroup\n1,1,café\n0,1,café\n0,0,NA\n1,1,NA\n0,0,007\n"
COLUMNS = ["label", "prediction", "subgroup"]
ROWS = [line.split(",") for line in CLEAN.splitlines()[1:]]


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", " , "),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",\n"),
        "Results, May\n\n" + CLEAN,
        "sep=,\n" + CLEAN,
        CLEAN.replace("label,prediction", " Label ,PREDICTION"),
        CLEAN.replace("0,1,", "0.0,1.00,"),
        CLEAN.replace("é", "e\u0301", 1),
        CLEAN.replace("café", '"café"'),
        CLEAN.replace("0,0,NA", "label,prediction,subgroup\n0,0,NA"),
        "".join(
            f'"a, note\non two lines",{line}\n' for line in CLEAN.splitlines()
        ).replace('"a, note\non two lines"', "note", 1),
    ],
)
def test_a_table_as_people_save_it_reads_like_the_clean_one(file, content):
    assert tables.read_table(file(content), COLUMNS).to_numpy().tolist() == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no column named"),
        ("label,prediction,subgroup\n", "no rows"),
        (CLEAN.replace("subgroup", "site"), "no column named 'subgroup'.*has: .*site"),
        ("label,label,prediction,subgroup\n1,1,1,a", "more than one column"),
        (
            CLEAN.replace("0,1,", ",1,").replace("1,1,NA", ",1,NA"),
            "no label in lines 3, 5",
        ),
        (CLEAN + "1,1,a,b\n", "line 7.*4 cells"),
        (CLEAN + "1,1\n", "line 7.*2 cells"),
        (CLEAN.replace(",NA", ',"NA', 1), "line 4.*quotes"),
        (CLEAN.replace(",NA", ',"NA', 1).replace("007", '007"'), "open quote.*line 4"),
        (b"PK\x03\x04\0\0", "Save it as CSV"),
    ],
)
def test_a_bad_table_names_the_cause(file, content, message):
    with pytest.raises(ValueError, match=message):
        tables.read_table(file(content), COLUMNS)


def test_a_damaged_table_is_refused_or_loses_nothing_but_the_damage(file, mutants):
    refused = 0
    for content in mutants(CLEAN.encode()):
        try:
            rows = tables.read_table(file(content), COLUMNS).to_numpy().tolist()
        except ValueError:
            refused += 1
            continue
        lines = content.replace(b"\r", b"\n").split(b"\n")
        assert len(rows) == sum(bool(line.strip(b" ,")) for line in lines) - 1
        for row in ROWS[2:] if content.endswith(b"007\n") else []:
            assert row in rows or ",".join(row).encode() not in lines
    assert 100 < refused < 300


def test_limits_are_refused_before_anything_is_built(file):
    with file("").open("wb") as huge:
        huge.truncate(tables.MOST_BYTES + 1)
    with pytest.raises(ValueError, match="limit of 500 MB"):
        ml.audit(huge.name)
    ids = "label,prediction,subgroup\n" + "".join(f"{i},{i},{i}\n" for i in range(999))
    with pytest.raises(ValueError, match="column of ids"):
        ml.audit(file(ids))


def test_audit_prints_json_with_null_for_an_empty_group(file, capsys):
    path = file(CLEAN.replace("subgroup", "Body Site"))
    assert main(["audit", str(path), "--subgroup", "body_site", "--json"]) == 0
    printed = capsys.readouterr()
    report = json.loads(printed.out)
    assert (report["worst"], report["average"], report["balanced"]) == (0, 0.8, 0.8)
    assert report["groups"][3] == {
        **{"label": "1", "subgroup": "007", "n": 0, "correct": 0},
        **dict.fromkeys(["accuracy", "low", "high"]),
    }
    assert printed.err.startswith("modellens: These groups have no examples")


def test_audit_points_out_likely_typing_mistakes(file):
    table = file("label,prediction,subgroup\ncat,Cat,a\ndog,dog,a\n")
    with pytest.warns(UserWarning, match="only in case|no row's label") as caught:
        assert ml.audit(table).average == 0.5
    assert len(caught) == 2


def test_audit_does_not_import_torch(file):
    code = "import sys, modellens.cli as c; c.main(); sys.exit('torch' in sys.modules)"
    command = [sys.executable, "-c", code, "audit", file(CLEAN)]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Worst group: 0.0% (0, café)" in result.stdout
