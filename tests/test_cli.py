import subprocess
import sys

import pandas as pd
import pytest

from modellens.cli import main


def test_compare_prints_a_table_and_writes_every_run(tmp_path, capsys):
    csv = tmp_path / "runs.csv"
    assert (
        main(["compare", "--profile", "smoke", "--seeds", "0,1", "--csv", str(csv)])
        == 0
    )
    runs, printed = pd.read_csv(csv), capsys.readouterr().out
    assert runs["method"].tolist() == ["erm"] * 2 + ["group-dro"] * 2 + ["camel"] * 2
    promised = (
        "dataset profile method translator supervision selection seed worst average"
    )
    assert set(runs) >= {*promised.split(), "balanced", "seconds"}
    assert "transplant" in printed
    assert "stand-in" in printed
    assert list(tmp_path.iterdir()) == [csv]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare", "cifar"], "Choose from: mnist-correlation"),
        (["compare", "--methods", "erm,gdro"], "Choose from: erm"),
        (["compare", "--methods", ","], "at least one method"),
        (["compare", "--device", "tpu"], "No device 'tpu'"),
        (["compare", "--csv", "no/such/folder.csv"], "Cannot write"),
        (["study", "everything"], "Choose from: tuning"),
    ],
)
def test_errors_are_one_line(capsys, arguments, message):
    assert main([*arguments, "--profile", "smoke"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_bad_seeds(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["compare", "--seeds", "one"])
    assert "such as 0,1,2" in capsys.readouterr().err


def test_the_command_line_and_reports_do_not_import_torch():
    code = (
        "import sys, modellens.cli, modellens as ml;"
        "ml.group_report([0, 1], [0, 1]); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
