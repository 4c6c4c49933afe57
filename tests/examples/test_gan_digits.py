import gan_digits
import pytest
from PIL import Image


@pytest.mark.slow
@pytest.mark.in_turn
def test_trains_and_draws(tmp_path, capsys):
    gan_digits.main(["--epochs", "1", "--output", str(tmp_path)])
    printed = capsys.readouterr().out
    assert "generator_loss" in printed
    assert "nan" not in printed
    with Image.open(tmp_path / "gan.png") as picture:
        picture.verify()
