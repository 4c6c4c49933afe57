"""Answers the questions of a file in SQuAD's format with a pretrained model, and prints scores.

docs/questions.md explains the head and the scores.
"""

import argparse
import json
import re
import string
import sys
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import torch
import transformers

import kerasx

MODEL = "distilbert/distilbert-base-cased-distilled-squad"
# In word pieces: a window with its question, what two windows share, and the longest question.
WINDOW, OVERLAP, MAX_QUESTION = 384, 128, 64
# Windows are padded to a multiple of this, so that JAX compiles for only a few lengths.
LENGTH_STEP = 32
OUTSIDE = (-100, -100)


class SquadError(ValueError):
    """The file is not in SQuAD's format."""


class Question(NamedTuple):
    id: str
    text: str
    context: str
    answers: list[str]
    characters: range | None  # of the first answer whose answer_start points to its text


def read_squad(path: Path) -> list[Question]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise SquadError(f"cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise SquadError(f"{path} is not one JSON object in UTF-8: {error}.") from None
    questions = []
    for i, article in enumerate(_field(content, "data", list, str(path))):
        for j, paragraph in enumerate(_field(article, "paragraphs", list, f"{path}: data[{i}]")):
            place = f"{path}: data[{i}].paragraphs[{j}]"
            context = _field(paragraph, "context", str, place)
            for k, entry in enumerate(_field(paragraph, "qas", list, place)):
                questions.append(_question(entry, context, f"{place}.qas[{k}]", f"{i}-{j}-{k}"))
    if not questions:
        raise SquadError(f"{path} holds no question.")
    return questions


def _field(entry: Any, key: str, kind: type, place: str) -> Any:
    if not (isinstance(entry, dict) and isinstance(entry.get(key), kind)):
        wanted = "a list" if kind is list else "a text"
        raise SquadError(f'{place} must have "{key}" with {wanted}, as in SQuAD\'s files.')
    return entry[key]


def _question(entry: Any, context: str, place: str, default_id: str) -> Question:
    text = _field(entry, "question", str, place)
    given = _field(entry, "answers", list, place) if entry.get("answers") else []
    answers = [_field(x, "text", str, f"{place}.answers[{n}]") for n, x in enumerate(given)]
    found = None
    for answer, fields in zip(answers, given, strict=True):
        # Annotation tools also write 13 as "13" or 13.0.
        digits = str(fields.get("answer_start")).removesuffix(".0")
        if answer and digits.isdecimal() and context.startswith(answer, start := int(digits)):
            found = found or range(start, start + len(answer))
    return Question(str(entry.get("id", default_id)), text, context, answers, found)


class Reader:
    """A pretrained encoder, with the weights of its last layer in a `SpanHead`."""

    def __init__(self, name: str) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForQuestionAnswering.from_pretrained(name).eval()
        self.encoder, self.head = model.base_model, kerasx.SpanHead()
        self.head.build((None, None, model.config.hidden_size))
        kernel, bias = (x.detach().float().numpy() for x in model.qa_outputs.parameters())
        self.head.classifier.set_weights([kernel.T, bias])

    def windows(self, question: Question) -> Any:
        """The question beside each part of its context."""
        pieces = self.tokenizer(
            question.text, add_special_tokens=False, return_offsets_mapping=True
        ).offset_mapping
        return self.tokenizer(
            [question.text[: pieces[MAX_QUESTION][0] if len(pieces) > MAX_QUESTION else None]],
            [question.context],
            truncation="only_second",
            max_length=WINDOW,
            stride=OVERLAP,
            padding=True,
            pad_to_multiple_of=LENGTH_STEP,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
            return_tensors="pt",
        )

    def answer(self, question: Question, overlap: kerasx.SpanOverlap) -> str:
        """The best span of all windows. Those that hold the true answer update `overlap`."""
        windows = self.windows(question)
        offsets = windows.offset_mapping.numpy()
        in_context = np.array([windows.sequence_ids(x) for x in range(len(offsets))]) == 1
        with torch.no_grad():
            inputs = {x: windows[x] for x in self.tokenizer.model_input_names if x in windows}
            states = self.encoder(**inputs).last_hidden_state.float().numpy()
            logits = self.head(states, padding_mask=in_context)
        pairs, scores = map(keras.ops.convert_to_numpy, self.head.decode(logits))
        truth = [true_span(question.characters, *x) for x in zip(offsets, in_context, strict=True)]
        overlap.update_state(np.array(truth), pairs)
        best = scores.argmax()
        if scores[best] == -np.inf:  # an empty context
            return ""
        start, end = pairs[best]
        return question.context[offsets[best, start, 0] : offsets[best, end, 1]]


def true_span(characters: range | None, offsets: Any, in_context: Any) -> tuple[int, int]:
    """The first and the last piece of an answer, if the window holds all of it."""
    if not characters:
        return OUTSIDE
    starts, stops = offsets.T
    inside = np.flatnonzero(in_context & (stops > characters.start) & (starts < characters.stop))
    if (
        not inside.size
        or starts[inside[0]] > characters.start
        or stops[inside[-1]] < characters.stop
    ):
        return OUTSIDE
    return inside[0], inside[-1]


def normalized_words(text: str) -> list[str]:
    """As in SQuAD's script: lower case, without punctuation and English articles."""
    text = "".join(x for x in text.lower() if x not in string.punctuation)
    return re.sub(r"\b(a|an|the)\b", " ", text).split()


def squad_scores(answer: str, true_answers: list[str]) -> tuple[float, float]:
    """Exact match and the F1 of the words, each against the true answer that suits it best."""
    words, truths = normalized_words(answer), list(map(normalized_words, true_answers))
    f1 = max(
        2 * (Counter(words) & Counter(x)).total() / max(len(words) + len(x), 1) for x in truths
    )
    return float(words in truths), f1


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, metavar="JSON")
    parser.add_argument("--model", default=MODEL, help="a name on huggingface.co, or a folder")
    parser.add_argument("--limit", type=int, help="answer only the first so many questions")
    parser.add_argument("--show", action="store_true", help="print each question's id and answer")
    options = parser.parse_args(arguments)
    if options.limit is not None and options.limit < 1:
        parser.error("--limit must be at least 1")
    try:
        questions = read_squad(options.file)[: options.limit]
    except SquadError as error:
        parser.error(str(error))
    try:
        reader = Reader(options.model)
    except OSError as error:
        parser.error(f"cannot load {options.model}: {error}")

    overlap, scores = kerasx.SpanOverlap(parts=True), []
    for question in questions:
        answer = reader.answer(question, overlap)
        scores += [squad_scores(answer, question.answers)] if question.answers else []
        if options.show or not question.answers:
            print(f"{question.id}\t{' '.join(answer.split())}")
    print(f"{len(questions)} questions, of which {len(scores)} have a true answer to score against")
    rows = {"words, as in SQuAD": np.mean(scores, axis=0)} if scores else {}
    located = sum(x.characters is not None for x in questions)
    if located:
        f1, exact = overlap.result().values()
        rows["tokens, in the windows with the answer"] = exact, f1
    if located < len(scores):
        print(f"{len(scores) - located} count only by words: answer_start does not point to them")
    table = [
        {"compared": name, "exact match": round(float(exact), 3), "F1": round(float(f1), 3)}
        for name, (exact, f1) in rows.items()
    ]
    if table:
        print(kerasx.Table(table))


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # an answer may not fit the terminal
    main()
