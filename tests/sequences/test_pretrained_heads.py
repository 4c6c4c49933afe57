"""Given a real model's states and its head's weights, the heads give that model's logits."""

import numpy as np
import pytest
from hub import pretrained
from support import close

import kerasx

pytestmark = pytest.mark.slow

TEXTS = [
    "A warm, funny and moving film.",
    "Dull.",
    "I wanted to like it, but the plot never starts.",
]


def run(model, tokens, **arguments):
    """The last states and the logits."""
    import torch

    with torch.no_grad():
        output = model.eval()(**tokens, **arguments, output_hidden_states=True)
    return output.hidden_states[-1].numpy(), output.logits.numpy()


def copy_weights(dense, linear):
    dense.set_weights([weight.detach().numpy().T for weight in linear.parameters()])


def test_distilbert():
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = pretrained(AutoModelForSequenceClassification, name)
    tokens = pretrained(AutoTokenizer, name)(TEXTS, padding=True, return_tensors="pt")
    states, logits = run(model, tokens)
    head = kerasx.SequenceClassificationHead(
        2, pooling="first", hidden_dim=768, hidden_activation="relu", dropout=0.2
    )
    head.build(states.shape)
    copy_weights(head.hidden, model.pre_classifier)
    copy_weights(head.classifier, model.classifier)
    assert logits.argmax(-1).tolist() == [1, 0, 0]
    close(head(states, padding_mask=tokens["attention_mask"].numpy()), logits, atol=1e-5)


def test_distilgpt2_padded_on_either_side():
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    name = "distilbert/distilgpt2"
    tokenizer = pretrained(AutoTokenizer, name)
    tokenizer.pad_token = tokenizer.eos_token
    pad = tokenizer.pad_token_id
    # The checkpoint has no classifier, so transformers draws one.
    model = pretrained(AutoModelForSequenceClassification, name, num_labels=3, pad_token_id=pad)
    head = kerasx.SequenceClassificationHead(3, pad_token_id=pad, use_bias=False)
    head.build((None, None, 768))
    copy_weights(head.classifier, model.score)
    texts = [*TEXTS, f"Good.{tokenizer.eos_token}Bad."]
    alone = np.concatenate([run(model, tokenizer(text, return_tensors="pt"))[1] for text in texts])

    for side in ("left", "right"):
        tokens = tokenizer(texts, padding=True, padding_side=side, return_tensors="pt")
        mask = tokens["attention_mask"]
        states, logits = run(model, tokens, position_ids=(mask.cumsum(1) - 1).clamp(min=0))
        for padding in ({"padding_mask": mask.numpy()}, {"token_ids": tokens["input_ids"].numpy()}):
            close(head(states, **padding), logits, atol=1e-5)
            close(head(states, **padding), alone, atol=1e-4)
