"""examples/gpt2 beside transformers, on the weights of openai-community/gpt2, which are downloaded once."""

import random

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer, GPT2LMHeadModel

PROMPT = "Alan Turing theorized that computers would one day become"
STEPS = 50


@pytest.fixture(scope="module")
def folder():
    files = ["config.json", "tokenizer*.json", "vocab.json", "merges.txt", "model.safetensors"]
    return snapshot_download("openai-community/gpt2", allow_patterns=files)


@pytest.fixture(scope="module")
def model(folder):
    return GPT2LMHeadModel.from_pretrained(folder).eval()


def run(tool, folder, prompt, *options):
    return [int(line) for line in tool("gpt2", "--numbers", *options, "--", folder, prompt).stdout.split()]


def generate(tool, folder, model, precision):
    """Kiln's tokens and logits, and the logits that transformers has for those tokens."""
    tokens = run(tool, folder, PROMPT, "--type", precision, "--tokens", STEPS, "--logits", "logits")
    with torch.inference_mode():
        expected = model(torch.tensor([tokens[:-1]])).logits[0, -STEPS:]
    return tokens, torch.from_numpy(np.fromfile("logits", "f4")).view(STEPS, -1), expected


def test_logits_and_greedy_tokens(tool, folder, model):
    tokens, logits, expected = generate(tool, folder, model, "f32")
    prompt = AutoTokenizer.from_pretrained(folder)(PROMPT, return_tensors="pt")
    assert tokens == model.generate(**prompt, max_new_tokens=STEPS, do_sample=False)[0].tolist()
    torch.testing.assert_close(logits, expected, rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_narrow_types_predict_nearly_the_same(tool, folder, model, precision):
    """GPT-2's logits lie near -100, where bf16 has steps of 0.5. That rounding costs about 0.01 nats."""
    _, logits, expected = generate(tool, folder, model, precision)
    divergence = (expected.softmax(-1) * (expected.log_softmax(-1) - logits.log_softmax(-1))).sum(-1)
    assert divergence.mean() < 0.1


def test_tokens(tool, folder):
    pieces = [
        *("I'm", "we'VE", "'ll", "''s", " the", "unbelievably", "1234567", "3.14", "<|endoftext|>", "<|end"),
        *(" ", "  ", "\t", "\n", "\r\n", "\n\n", "\u00a0", "\u2003", "\u180e", "\u0085", "\x1c", "\ufeff"),
        *("naïve", "e\u0301", "Привет", "中文", "مرحبا", "²½Ⅷ", "🙂", "👨‍👩‍👧", "-" * 70, "a_b", "\x01"),
    ]
    tokenizer, choose = AutoTokenizer.from_pretrained(folder), random.Random(0).choices
    for _ in range(30):
        text = "".join(choose(pieces, k=100))
        assert run(tool, folder, text, "--tokens", 0) == tokenizer(text).input_ids
    assert tool("gpt2", "--tokens", 0, "--", folder, text, text=False).stdout == text.encode() + b"\n"
