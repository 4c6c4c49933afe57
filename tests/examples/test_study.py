import csv

import pytest
import study


@pytest.mark.slow
@pytest.mark.in_turn
def test_a_short_run_writes_the_comparison(tmp_path, capsys, monkeypatch):
    for name, value in {"PATCH": 8, "FILTERS": (2, 2, 2), "STEPS": 2, "BLOCK": 8}.items():
        monkeypatch.setattr(study, name, value)
    scan, labels = study.load_brain_volume()
    part = [x[:, 72:88, 88:96] for x in (scan, labels)]
    monkeypatch.setattr(study, "load_brain_volume", lambda: part)
    study.main(["--output", str(tmp_path)])
    assert "one averaged brain" in capsys.readouterr().out
    with (tmp_path / "study-comparison.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {"Dice", "mean distance in mm"} < {row["metric"] for row in rows}
    assert (tmp_path / "study-slices.png").read_bytes().startswith(b"\x89PNG")
