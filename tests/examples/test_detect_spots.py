import re

import detect_spots
import pytest


@pytest.mark.slow
@pytest.mark.in_turn
def test_a_short_run_reaches_the_target(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(detect_spots, "HELD_OUT_IMAGES", 32)
    detect_spots.main(["--epochs", "2", "--output", str(tmp_path)])
    assert float(re.findall(r"F1 within 3 pixels: (\S+);", capsys.readouterr().out)[0]) >= 0.9
    assert (tmp_path / "spots.png").read_bytes().startswith(b"\x89PNG")
