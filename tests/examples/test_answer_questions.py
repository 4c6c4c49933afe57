import json
import re

import answer_questions
import numpy as np
import pytest
import transformers
from answer_questions import Question, SquadError, read_squad, squad_scores, true_span
from hub import pretrained

CONTEXT = "Zoë lives in Paris."
ENTRY = {"id": "a", "question": "Where?", "answers": [{"text": "Paris", "answer_start": 13}]}


def squad(*entries, context=CONTEXT):
    paragraph = {"context": context, "qas": entries}
    return json.dumps({"data": [{"paragraphs": [paragraph]}]}, ensure_ascii=False)


@pytest.mark.parametrize(
    ("encoding", "start"), [("utf-8", 13), ("utf-8-sig", "13"), ("utf-16", 13.0)]
)
def test_a_file_is_read(encoding, start, tmp_path):
    entry = {**ENTRY, "answers": [{"text": "Paris", "answer_start": start}]}
    misplaced = {"id": 7, "question": "Who?", "answers": [{"text": "Zoë", "answer_start": 1}]}
    (tmp_path / "a").write_text(squad(entry, misplaced, {"question": "Why?"}), encoding)
    assert read_squad(tmp_path / "a") == [
        Question("a", "Where?", CONTEXT, ["Paris"], range(13, 18)),
        Question("7", "Who?", CONTEXT, ["Zoë"], None),
        Question("0-0-2", "Why?", CONTEXT, [], None),
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{}\n{}", "not one JSON object"),
        (squad(ENTRY), "UTF-8"),
        ("[]", 'must have "data"'),
        ('{"data": []}', "no question"),
        (squad({"id": 1}, context=""), r'qas\[0\] must have "question"'),
        (squad({**ENTRY, "answers": ["x"]}, context=""), r'answers\[0\] must have "text"'),
    ],
)
def test_faults_are_named(text, words, tmp_path):
    (tmp_path / "a").write_text(text, "cp1252")
    with pytest.raises(SquadError, match=words):
        read_squad(tmp_path / "a")


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("The  U.S. army!", (1, 1)),
        ("army army of", (0, 2 / 3)),
        ("an", (0, 0)),
        ("Theatre", (0, 0.5)),
    ],
)
def test_the_scores_compare_normalized_words(answer, expected):
    assert squad_scores(answer, ["a US army", "army of the theatre"]) == pytest.approx(expected)


def test_only_a_window_with_the_whole_answer_has_a_true_span():
    offsets, in_context = np.array([[5, 9], [4, 6], [7, 9], [10, 12]]), np.arange(4) > 0
    assert true_span(range(5, 9), offsets, in_context) == (1, 2)
    for characters in range(2, 6), range(10, 14), range(20, 22), None:
        assert true_span(characters, offsets, in_context) == (-100, -100)


@pytest.mark.slow
@pytest.mark.in_turn
def test_a_whole_run_finds_an_answer_in_a_later_window(tmp_path, capsys, monkeypatch):
    pretrained(transformers.AutoTokenizer, answer_questions.MODEL)
    for name, size in {"WINDOW": 32, "OVERLAP": 8}.items():
        monkeypatch.setattr(answer_questions, name, size)
    context = "It rained all day. " * 10 + "Anna lives in Paris."
    answers = [{"text": "Paris", "answer_start": context.index("Paris")}]
    entry = {"id": "a", "question": "Where does Anna live?", "answers": answers}
    (tmp_path / "a").write_text(squad(entry, context=context))
    answer_questions.main([str(tmp_path / "a"), "--show"])
    printed = capsys.readouterr().out
    assert "a\tParis\n" in printed
    assert re.findall(r"(?m)^(\w+),.* 1 +1$", printed) == ["words", "tokens"]
