"""kerasx layers with the weights of t5-small, against transformers."""

import numpy as np
import pytest
import torch
import transformers
import translate
from hub import pretrained
from support import array

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def checkpoint():
    return pretrained(transformers.T5ForConditionalGeneration, translate.MODEL).eval()


@pytest.fixture(scope="module")
def model(checkpoint):
    return translate.T5(checkpoint)


def assert_matches(actual, expected):
    assert np.abs(array(actual) - expected).max() <= 1e-4 * np.abs(expected).max()


def test_each_kind_of_attention_matches_on_long_padded_batches(checkpoint, model):
    random = np.random.default_rng(0)
    # The source is long enough to go in blocks, and both pass max_distance.
    source, target = (random.integers(3, 30_000, (2, length)) for length in (530, 150))
    source_real = np.arange(530) < np.array([[530], [300]])
    target_real = np.arange(150) < np.array([[140], [150]])
    seen = {}

    def record(module, inputs, outputs):
        seen[module] = inputs[0].numpy(), outputs[0].numpy()

    encoder, decoder = checkpoint.encoder.block[1].layer, checkpoint.decoder.block[1].layer
    theirs = encoder[0].SelfAttention, decoder[0].SelfAttention, decoder[1].EncDecAttention
    hooks = [module.register_forward_hook(record) for module in theirs]
    with torch.no_grad():
        given = map(torch.tensor, (source, source_real, target, target_real))
        encoded = checkpoint(*given).encoder_last_hidden_state.numpy()
    for hook in hooks:
        hook.remove()

    ours = [layer for layer in model.encoder.layers if hasattr(layer, "position_bias")][1]
    (x, expected), (y, expected_own), (z, expected_cross) = map(seen.get, theirs)
    assert_matches(ours(x, padding_mask=source_real), expected)
    assert_matches(model.self_attentions[1](y, padding_mask=target_real), expected_own)
    assert_matches(model.cross_attentions[1](z, encoded, padding_mask=source_real), expected_cross)


def test_greedy_search_gives_the_tokens_of_transformers(checkpoint, model):
    tokenizer = pretrained(transformers.AutoTokenizer, translate.MODEL)
    prompts = [f"translate English to German: {text}" for text in translate.SENTENCES]
    batch = tokenizer(prompts, padding=True, return_tensors="pt")
    expected = checkpoint.generate(**batch, max_new_tokens=32, num_beams=1, do_sample=False)
    tokens = model.generate(batch.input_ids.numpy(), batch.attention_mask.numpy(), 32)
    assert tokens.tolist() == expected.tolist()
    assert tokenizer.decode(tokens[0], skip_special_tokens=True) == "Das Haus ist wunderbar."
