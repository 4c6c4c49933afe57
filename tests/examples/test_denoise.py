import re

import denoise
import pytest


@pytest.mark.slow
@pytest.mark.large
@pytest.mark.in_turn
def test_a_short_run_beats_the_noisy_input(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(denoise, "PATCHES", 160)
    corner = denoise.data.chelsea()[:96, :96]
    monkeypatch.setattr(denoise.data, "chelsea", lambda: corner)
    denoise.main(["--epochs", "1", "--output", str(tmp_path)])
    noisy, denoised = re.findall(r": SSIM (\S+), PSNR (\S+) dB", capsys.readouterr().out)
    assert all(float(after) > float(before) for before, after in zip(noisy, denoised, strict=True))
    assert (tmp_path / "denoise.png").read_bytes().startswith(b"\x89PNG")
