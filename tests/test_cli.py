from importlib import metadata

import pytest

from ablkit.cli import main
from ablkit.datasets import DIGITS, PIECES, rule_file


def test_inspect_reports_routes_sizes_and_phases(capsys):
    assert (
        main(
            [
                "inspect",
                str(rule_file("addition")),
                "--query=addition",
                "--labels",
                ",".join([*DIGITS, "ten"]),
                "--length",
                "2",
                "30",
                "--tau=4",
            ]
        )
        == 0
    )
    output = capsys.readouterr().out
    for part in (
        "length 2: tabulate",
        "length 30: compile",
        "about 10^31 sequences",
        "1. zero, one, two, three (7 rules)",
        "no rule mentions ten",
    ):
        assert part in output


def test_inspect_takes_a_context(capsys):
    assert (
        main(
            [
                "inspect",
                str(rule_file("chess")),
                "--query=attack",
                "--labels",
                ",".join(PIECES),
                "--context=[[0, 0], [0, 3]]",
            ]
        )
        == 0
    )
    assert "['rook', 'queen']" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ("logic_forward(Z, Y) :- sum_lst(Z, Y).", 1, "error: r.pl:1: sum_lst/2 is not defined"),
        ("logic_forward([_], 0).", 0, "mistake: no sequence of length 2 entails anything"),
        (
            "logic_forward(Z, Y) :- sum_list(Z, S), Y is S mod 2.",
            0,
            "cannot tell apart the labels [0, 2] or [1, 3]",
        ),
    ],
)
def test_inspect_finds_mistakes(tmp_path, capsys, text, status, message):
    (path := tmp_path / "r.pl").write_text(text)
    assert main(["inspect", str(path), "--labels=0-3"]) == status
    assert message in "".join(capsys.readouterr())


def test_doctor_sees_the_other_ablkit(tmp_path, monkeypatch, capsys):
    assert main(["doctor"]) == 0
    assert "ablkit.reasoning" in capsys.readouterr().out
    (info := tmp_path / "ablkit-1.0.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: ablkit\nVersion: 1.0.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert metadata.version("ablkit") == "1.0.0"
    assert main(["doctor"]) == 1
    assert "FAIL  LAMDA's ABLkit is installed too" in capsys.readouterr().out
