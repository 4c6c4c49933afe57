import re

import pytest
import tag_entities
import transformers
from conll import ConllError, read_conll, tag_ids
from hub import pretrained

PLAIN = "Ada\tB-PER\nLovelace\tI-PER\nwrote\tO\n\n#1\tO\nLondon\tB-LOC\n"


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\t", "  NNP "),
        "-DOCSTART- -X- O\n\n" + PLAIN.replace("\n\n", "\n\t \n\n"),
        "word\ttag\n# my notes\n" + PLAIN.replace("I-PER", "i-per"),
        "My notes\n\nWord\tTag\n" + PLAIN,
        PLAIN.replace("B-", "I-"),
        "# text = send an e-mail\n" + re.sub(r"(?m)^(?=.)", "1\t", PLAIN),
        re.sub(r"(?m)^(?=.)", "d1\t", PLAIN),
        re.sub(r"(?m)^(?=.)", "d1\t0\t", PLAIN),
        "1 Ada B-PER\n1 Lovelace I-PER\n1 wrote O\n2 #1 O\n2 London B-LOC\n",
        "d 1 1 Ada B-PER\nd 1 2 Lovelace I-PER\nd 1 3 wrote O\nd 2 1 #1 O\nd 2 2 London B-LOC\n",
        PLAIN.replace("I-", "E-").replace("B-LOC", "U-LOC"),
        PLAIN.replace("wrote", "\tO\nwrote").replace("Lovelace", " \tI-PER\nLovelace") + "\n\tO",
        PLAIN.replace("London\tB", "\u3000\tB-LOC\nLondon\tI").replace("\t", " "),
        PLAIN.replace("wrote", "\tO\nwrote").replace("\t", " NN "),
        "1 Ada B-PER\n2 Lovelace M-PER\n3   E-PER\n4 wrote O\n\n1 #1 O\n2 London S-LOC\n",
    ],
)
def test_files_as_people_save_them(text, tmp_path):
    (tmp_path / "a").write_bytes(text.encode())
    sentences = read_conll(tmp_path / "a")
    assert [x.words for x in sentences] == [["Ada", "Lovelace", "wrote"], ["#1", "London"]]
    assert tag_ids(sentences) == (["O", "B-LOC", "I-LOC", "B-PER", "I-PER"], [[3, 4, 0], [0, 1]])


def test_a_blank_token_keeps_two_entities_apart(tmp_path):
    (tmp_path / "a").write_text("a\tI-x\n\tO\nb\tI-x\n\tB-x\nc\tI-x\nd\tI-x")
    assert read_conll(tmp_path / "a") == [(list("abcd"), ["B-x", "B-x", "B-x", "I-x"])]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"a\tO\nb\n", "line 2: 'b'"),
        (b"O\nB-x\n", "no word"),
        (b"a NN O\nb O\nc NN O", "line 2"),
        (b"a\tO\n\nword\ttag\n", "line 3"),
        (b"a,O\n", "a tab or spaces"),
        (b"\xe9\tO", "--encoding"),
        (b"", "no line"),
        (b"a\tO\n#yolo\nb\tO", "line 2"),
        (b"1\ta\tB-x\tO", "two columns of tags"),
    ],
)
def test_faults_are_named(content, words, tmp_path):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(ConllError, match=words):
        read_conll(tmp_path / "a")


@pytest.mark.slow
@pytest.mark.in_turn
def test_a_whole_run_learns_a_repeated_text(tmp_path, capsys, monkeypatch):
    pretrained(transformers.AutoTokenizer, tag_entities.ENCODER)
    monkeypatch.setattr(tag_entities, "MAX_PIECES", 4)
    (tmp_path / "a").write_text((PLAIN + "\n") * 5)
    tag_entities.main([str(tmp_path / "a"), "--epochs", "15"])
    printed = capsys.readouterr().out
    assert re.findall(r"(?m)^(\w+) +1 +1 +1$", printed) == ["LOC", "PER", "all"]
