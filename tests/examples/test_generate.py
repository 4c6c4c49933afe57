"""kerasx layers with the weights of SmolLM2, against transformers."""

import generate
import numpy as np
import pytest
import torch
import transformers
from hub import pretrained
from support import BACKEND, array

pytestmark = pytest.mark.slow


def test_a_layer_matches_on_a_long_left_padded_batch():
    options = {"dtype": "float32", "num_hidden_layers": 1}
    checkpoint = pretrained(transformers.LlamaForCausalLM, generate.MODEL, **options)
    ids = np.random.default_rng(0).integers(3, 40_000, (2, 530))
    real, seen = np.arange(530) >= np.array([[0], [200]]), []
    checkpoint.model.layers[0].self_attn.register_forward_hook(
        lambda _, __, named, outputs: seen.extend([named["hidden_states"], outputs[0]]),
        with_kwargs=True,
    )
    with torch.no_grad():
        checkpoint.model(torch.tensor(ids), torch.tensor(real))
    x, expected = (y.numpy() for y in seen)
    found = array(generate.Llama(checkpoint).attentions[0](x, padding_mask=real))
    assert np.abs(found - expected)[real].max() <= 1e-4 * np.abs(expected[real]).max()


@pytest.mark.full_matrix("torch")
@pytest.mark.skipif(BACKEND != "torch", reason="30 layers take the others long to compile")
def test_greedy_search_gives_the_tokens_of_transformers():
    checkpoint = pretrained(transformers.LlamaForCausalLM, generate.MODEL, dtype="float32")
    tokenizer = pretrained(transformers.AutoTokenizer, generate.MODEL)
    batch = generate.tokenize(tokenizer, generate.PROMPTS)
    assert not batch.attention_mask.all()
    given = {name: torch.tensor(x) for name, x in batch.items()}
    expected = checkpoint.generate(**given, max_new_tokens=12, do_sample=False)[:, -12:]
    tokens = generate.Llama(checkpoint).generate(batch.input_ids, batch.attention_mask, 12)
    assert tokens.tolist() == expected.tolist()
    assert "Paris" in tokenizer.decode(tokens[0])
