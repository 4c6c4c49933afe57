"""Trains a classification head on a frozen sentence encoder, from a CSV of text and label.

A fifth of each class is held out. On it, this reports macro F1 and the Matthews correlation, and
draws the confusion matrix.
"""

import argparse
import math
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import keras
import numpy as np
import torch
import transformers
from labelled_text import DEFAULT_ENCODING, LabelledText, TableError, read_labelled_text

import kerasx

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
BATCH, MAX_TOKENS = 32, 128
HELD_OUT = 0.2


def distinct_examples(table: LabelledText) -> dict[str, str]:
    """Each text once, lest it be both learned and tested, and none whose labels disagree."""
    seen: dict[str, tuple[str, set[str]]] = {}
    for text, label in zip(table.texts, table.labels, strict=True):
        seen.setdefault(text.casefold(), (text, set()))[1].add(label)
    examples = {text: min(labels) for text, labels in seen.values() if len(labels) == 1}
    if len(examples) < len(table.texts):
        print(
            f"Left out {len(table.texts) - len(seen)} repeats, and {len(seen) - len(examples)} "
            "texts with several labels."
        )
    counts = Counter(examples.values())
    if len(counts) < 2:
        raise TableError(f"there must be two labels at least; found {list(counts)}.")
    if single := [label for label, count in counts.items() if count < 2]:
        raise TableError(
            f"each label needs a text to learn from and one to test on, but {len(single)} have "
            f"only one, such as {single[0]!r}. Mend or remove those rows."
        )
    return examples


def split(labels: Any, random: np.random.Generator) -> tuple[Any, Any]:
    """The rows to train on, and those held out."""
    held_out = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        rows = random.permutation(np.flatnonzero(labels == label))
        held_out[rows[: max(1, round(HELD_OUT * len(rows)))]] = True
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def encode(texts: list[str], name: str) -> list[Any]:
    """Each text's states, (tokens, features). The encoder is frozen, so it runs only once."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    encoder = transformers.AutoModel.from_pretrained(name).eval()
    states: list[Any] = [None] * len(texts)
    by_length = sorted(range(len(texts)), key=lambda row: len(texts[row]))
    for start in range(0, len(texts), BATCH):
        rows = by_length[start : start + BATCH]
        tokens = tokenizer(
            [texts[row] for row in rows],
            padding=True,
            truncation=True,
            max_length=MAX_TOKENS,
            return_tensors="pt",
        )
        with torch.no_grad():
            padded = encoder(**tokens).last_hidden_state
        for row, state, real in zip(rows, padded, tokens["attention_mask"].bool(), strict=True):
            states[row] = state[real].half().numpy()
    return states


class Batches(keras.utils.PyDataset):
    """Pads each batch to one length, so that a step compiles once."""

    def __init__(self, states: list[Any], labels: Any, rows: Any) -> None:
        super().__init__()
        self.states, self.labels = states, labels
        self.length = max(map(len, states))
        self.random = np.random.default_rng(0)
        self.rows = self.random.permutation(rows)

    def __len__(self) -> int:
        return math.ceil(len(self.rows) / BATCH)

    def __getitem__(self, index: int) -> Any:
        rows = self.rows[index * BATCH : (index + 1) * BATCH]
        states = [self.states[row] for row in rows]
        padded = keras.utils.pad_sequences(states, self.length, "float32", padding="post")
        real = np.arange(self.length) < np.array([[len(state)] for state in states])
        return (padded, real), self.labels[rows]

    def on_epoch_end(self) -> None:
        self.random.shuffle(self.rows)


def build_classifier(width: int, classes: int, pooling: str, labels: Any) -> keras.Model:
    states, real = keras.Input((None, width)), keras.Input((None,), dtype="bool")
    head = kerasx.SequenceClassificationHead(classes, pooling=pooling, dropout=0.1)
    model = keras.Model((states, real), head(states, padding_mask=real))
    weights = kerasx.balanced_class_weights(labels, classes, power=0.5)
    model.compile(
        keras.optimizers.Adam(5e-3),
        head.default_loss(class_weights=weights),
        metrics=[kerasx.F1Score(from_logits=True), kerasx.MatthewsCorrelation(from_logits=True)],
    )
    return model


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, metavar="CSV")
    parser.add_argument("--text-column", metavar="NAME")
    parser.add_argument("--label-column", metavar="NAME")
    parser.add_argument("--encoding", default=DEFAULT_ENCODING, help="for a file that is not UTF-8")
    parser.add_argument("--encoder", default=ENCODER, help="a name on huggingface.co, or a folder")
    parser.add_argument(
        "--pooling", default="mean", choices=("mean", "max", "first", "last", "attention")
    )
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--output", type=Path, default=Path("demo-output"), metavar="DIR")
    options = parser.parse_args(arguments)
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")
    try:
        table = read_labelled_text(
            options.table, options.text_column, options.label_column, options.encoding
        )
        for note in table.notes:
            print(note)
        examples = distinct_examples(table)
        options.output.mkdir(parents=True, exist_ok=True)
    except TableError as error:
        parser.error(str(error))
    except OSError as error:
        parser.error(f"cannot write to {options.output}: {error.strerror}")

    keras.utils.set_random_seed(0)
    names, labels = np.unique(list(examples.values()), return_inverse=True)
    training, held_out = split(labels, np.random.default_rng(0))
    print(f"{len(names)} classes; {len(training)} texts to train on, {len(held_out)} held out")
    try:
        states = encode(list(examples), options.encoder)
    except OSError as error:
        parser.error(f"cannot load {options.encoder}: {error}")
    model = build_classifier(states[0].shape[-1], len(names), options.pooling, labels[training])
    model.fit(Batches(states, labels, training), epochs=options.epochs, verbose=2)

    test = Batches(states, labels, held_out)
    truth = labels[test.rows]
    logits = np.concatenate([model.predict_on_batch(test[at][0]) for at in range(len(test))])
    f1 = kerasx.f1_score(truth, logits, from_logits=True)
    mcc = kerasx.matthews_correlation(truth, logits, from_logits=True)
    print(f"Held out: macro F1 {float(f1):.3f}, MCC {float(mcc):.3f}")
    picture = options.output / "classify_text.png"
    matrix = kerasx.confusion_matrix(truth, logits, from_logits=True)
    kerasx.plot_confusion_matrix(matrix, class_names=names.tolist(), path=picture)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # a label may not fit the terminal
    main()
