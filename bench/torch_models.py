"""The models that models.py measures, as torchvision and transformers define them, with random weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torchvision
import transformers
from torch import Tensor, nn

LAYERS = 6


@dataclass(frozen=True)
class Task:
    """A module from tensors to one tensor, which is the loss if it trains."""

    module: nn.Module
    inputs: tuple[Tensor, ...]
    trains: bool = False
    autocasts: bool = False
    reset: Callable[[], object] = lambda: None
    """Undoes what a call changes, outside the time that is measured."""


class Called(nn.Module):  # type: ignore[misc]
    """A model behind a function that calls it."""

    def __init__(self, model: nn.Module, call: Callable[..., Tensor]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.call(self.model, *inputs)


class Maker:
    """A GPU has large batches in bf16, and a CPU small ones in f32. What `is_exact` has a wider type."""

    def __init__(self, device: str, is_exact: bool = False) -> None:
        self.device, self.is_gpu = device, device != "cpu"
        self.dtype = [torch.float64, torch.float32, torch.bfloat16][self.is_gpu + (not is_exact)]

    def images(self, count: int) -> Tensor:
        return torch.randn(count, 3, 224, 224, device=self.device)

    def integers(self, limit: int, *shape: int) -> Tensor:
        return torch.randint(limit, shape, device=self.device)

    def task(self, module: nn.Module, inputs: tuple[Tensor, ...], dtype: torch.dtype) -> Task:
        inputs = tuple(x.to(dtype) if x.is_floating_point() else x for x in inputs)
        return Task(module.to(self.device, dtype), inputs)

    def inference(self, module: nn.Module, *inputs: Tensor) -> Task:
        return self.task(module.eval(), inputs, self.dtype)

    def training(self, module: nn.Module, *inputs: Tensor) -> Task:
        autocasts = self.dtype is torch.bfloat16
        task = self.task(module.train(), inputs, torch.float32 if autocasts else self.dtype)
        return replace(task, trains=True, autocasts=autocasts)


def cnn(name: str, make: Maker) -> Task:
    return make.inference(torchvision.models.get_model(name), make.images(64 if make.is_gpu else 1))


def minilm(make: Maker) -> Task:
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=LAYERS, num_attention_heads=12, intermediate_size=1536
    )
    tokens = make.integers(config.vocab_size, 64 if make.is_gpu else 4, 128)
    module = Called(transformers.BertModel(config), lambda model, *inputs: model(*inputs).last_hidden_state)
    return make.inference(module, tokens, torch.ones_like(tokens))


def vit(make: Maker) -> Task:
    model = transformers.ViTModel(transformers.ViTConfig(num_hidden_layers=LAYERS))
    module = Called(model, lambda model, images: model(images).last_hidden_state)
    return make.inference(module, make.images(32 if make.is_gpu else 1))


def smollm2() -> Any:
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=LAYERS,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    )
    return transformers.LlamaForCausalLM(config)


def prefill(make: Maker) -> Task:
    model = smollm2()
    tokens = make.integers(model.config.vocab_size, *((4, 1024) if make.is_gpu else (1, 256)))
    return make.inference(Called(model, lambda model, tokens: model(tokens, use_cache=False).logits), tokens)


def decode(make: Maker) -> Task:
    """The token after 512, in a cache for 1024."""
    model = smollm2().to(make.device, make.dtype).eval()
    cache = transformers.StaticCache(config=model.config, max_cache_len=1024)
    prompt = make.integers(model.config.vocab_size, 1, 512)
    with torch.no_grad():
        model.model(prompt, past_key_values=cache)
    module = Called(model, lambda model, token: model(token, past_key_values=cache).logits)
    lengths = [layer.cumulative_length for layer in cache.layers]
    return Task(module, (prompt[:, :1].clone(),), reset=lambda: [each.fill_(512) for each in lengths])


def gpt_training(make: Maker) -> Task:
    sizes: dict[str, Any] = {"n_layer": LAYERS, "vocab_size": 50304}
    if not make.is_gpu:
        sizes = {"n_layer": 2, "vocab_size": 8192, "n_embd": 256, "n_head": 4}
    config = transformers.GPT2Config(
        **sizes, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, use_cache=False, bos_token_id=0, eos_token_id=0
    )
    model = transformers.GPT2LMHeadModel(config)
    model.loss_type = "ForCausalLM"
    tokens = make.integers(config.vocab_size, *((8, 512) if make.is_gpu else (4, 128)))
    return make.training(Called(model, lambda model, tokens: model(tokens, labels=tokens).loss), tokens)


def cnn_training(make: Maker) -> Task:
    def loss(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(model(images), labels)

    count = 64 if make.is_gpu else 4
    return make.training(
        Called(torchvision.models.resnet18(), loss), make.images(count), make.integers(1000, count)
    )


TASKS: dict[str, Callable[[Maker], Task]] = {
    "resnet18": partial(cnn, "resnet18"),
    "resnet50": partial(cnn, "resnet50"),
    "mobilenet_v2": partial(cnn, "mobilenet_v2"),
    "minilm": minilm,
    "vit": vit,
    "smollm2_prefill": prefill,
    "smollm2_decode": decode,
    "gpt_training": gpt_training,
    "resnet18_training": cnn_training,
}
