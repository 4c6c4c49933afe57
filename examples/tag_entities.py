"""Trains a CRF head on a frozen sentence encoder from a CoNLL file, and prints entity scores.

docs/text-tutorial.md walks through this file.
"""

import argparse
import math
import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np
import torch
import transformers
from conll import DEFAULT_ENCODING, ConllError, Sentence, read_conll, tag_ids

import kerasx

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
BATCH = 32
# A longer sentence goes through the encoder in parts of this many word pieces.
MAX_PIECES = 256
# Batches are padded to a multiple of this, so that a step compiles for only a few lengths.
LENGTH_STEP = 16
HELD_OUT = 0.2


def encode(sentences: list[Sentence], name: str) -> list[Any]:
    """The state of each word's first piece, (words, features). The encoder runs only once."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    encoder = transformers.AutoModel.from_pretrained(name).eval()
    # A word without any piece, such as an invisible character, keeps its zeros.
    states = [np.zeros((len(x.words), encoder.config.hidden_size), "float16") for x in sentences]
    by_length = sorted(range(len(sentences)), key=lambda row: len(states[row]))
    for start in range(0, len(sentences), BATCH):
        rows = by_length[start : start + BATCH]
        pieces = tokenizer(
            [sentences[row].words for row in rows],
            is_split_into_words=True,
            padding=True,
            truncation=True,
            max_length=MAX_PIECES,
            return_overflowing_tokens=True,
            return_tensors="pt",
        )
        with torch.no_grad():
            encoded = encoder(pieces.input_ids, pieces.attention_mask).last_hidden_state.numpy()
        # Backwards, so that a word's first piece is the last to be written.
        for part, owner in reversed(list(enumerate(pieces.overflow_to_sample_mapping.tolist()))):
            for piece, word in reversed(list(enumerate(pieces.word_ids(part)))):
                if word is not None:
                    states[rows[owner]][word] = encoded[part, piece]
    return states


class Batches(keras.utils.PyDataset):
    """Batches of sentences of similar lengths, with -100 as the tag of padding."""

    def __init__(self, states: list[Any], tags: list[list[int]]) -> None:
        super().__init__()
        self.states, self.tags = states, tags
        self.rows = sorted(range(len(tags)), key=lambda row: len(tags[row]))

    def __len__(self) -> int:
        return math.ceil(len(self.rows) / BATCH)

    def __getitem__(self, index: int) -> Any:
        rows = self.rows[index * BATCH : (index + 1) * BATCH]
        length = math.ceil(len(self.tags[rows[-1]]) / LENGTH_STEP) * LENGTH_STEP
        pad = keras.utils.pad_sequences
        states = pad([self.states[row] for row in rows], length, "float32", "post")
        tags = pad([self.tags[row] for row in rows], length, "int32", "post", value=-100)
        return (states, tags != -100), tags


def build_tagger(width: int, names: list[str], steps: int, *, with_crf: bool) -> keras.Model:
    states, real = keras.Input((None, width)), keras.Input((None,), dtype="bool")
    options = {"hidden_dim": 256, "hidden_activation": "gelu", "dropout": 0.3}
    if with_crf:
        head = kerasx.CRFHead(names, scheme="IOB2", **options)
    else:
        head = kerasx.TokenClassificationHead(len(names), **options)
    model = keras.Model((states, real), head(states, padding_mask=real))
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(3e-3, steps))
    model.compile(optimizer, head.default_loss(), metrics=[kerasx.EntityF1Score(names)])
    return model


def print_scores(model: keras.Model, batches: Batches, names: list[str]) -> None:
    by_type = kerasx.EntityF1Score(names, average=None, parts=True, name="type")
    overall = kerasx.EntityF1Score(names, parts=True, name="all")
    for index in range(len(batches)):
        inputs, tags = batches[index]
        outputs = model.predict_on_batch(inputs)
        by_type.update_state(tags, outputs)
        overall.update_state(tags, outputs)
    results = by_type.result() | overall.result()
    rows = []
    for kind, key in [*((x[2:], f"type{{}}_{x[2:]}") for x in names[1::2]), ("all", "all{}")]:
        parts = {"precision": "_precision", "recall": "_recall", "F1": ""}
        scores = {name: float(results[key.replace("{}", x, 1)]) for name, x in parts.items()}
        rows.append({"held-out entities": kind} | {k: round(x, 3) for k, x in scores.items()})
    print(kerasx.Table(rows))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, metavar="CONLL")
    parser.add_argument(
        "--test", type=Path, metavar="CONLL", help="by default, the last fifth is held out"
    )
    parser.add_argument("--no-crf", action="store_true", help="classify each word alone")
    parser.add_argument("--encoding", default=DEFAULT_ENCODING, help="for a file that is not UTF-8")
    parser.add_argument("--encoder", default=ENCODER, help="a name on huggingface.co, or a folder")
    parser.add_argument("--epochs", type=int, default=15)
    options = parser.parse_args(arguments)
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")
    try:
        sentences = read_conll(options.train, options.encoding)
        count = len(sentences) if options.test else int((1 - HELD_OUT) * len(sentences))
        sentences += read_conll(options.test, options.encoding) if options.test else []
    except ConllError as error:
        parser.error(str(error))
    names, tags = tag_ids(sentences)
    if not any(map(any, tags[:count])):
        parser.error(f"the {count} sentences to train on hold no entity. Do blank lines part them?")

    keras.utils.set_random_seed(0)
    print(f"{count} sentences to train on, {len(sentences) - count} held out")
    try:
        states = encode(sentences, options.encoder)
    except OSError as error:
        parser.error(f"cannot load {options.encoder}: {error}")
    training = Batches(states[:count], tags[:count])
    steps = options.epochs * len(training)
    model = build_tagger(states[0].shape[-1], names, steps, with_crf=not options.no_crf)
    model.fit(training, epochs=options.epochs, verbose=2)
    print_scores(model, Batches(states[count:], tags[count:]), names)


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # a tag may not fit the terminal
    main()
