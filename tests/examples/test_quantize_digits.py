import re

import pytest
import quantize_digits


@pytest.mark.slow
@pytest.mark.in_turn
def test_training_for_two_bits_beats_rounding_afterwards(capsys):
    quantize_digits.main(["--bits", "2", "--epochs", "3", "--seeds", "1"])
    plain, rounded, trained = map(float, re.findall(r": (\S+)  \(", capsys.readouterr().out))
    assert plain > 0.85
    assert rounded < min(plain, trained)


@pytest.mark.parametrize("arguments", [["--bits", "1"], ["--seeds", "0"], ["--epochs", "0"]])
def test_bad_arguments(arguments, capsys):
    with pytest.raises(SystemExit):
        quantize_digits.main(arguments)
    assert arguments[0] in capsys.readouterr().err.splitlines()[-1]
