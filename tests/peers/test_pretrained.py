"""Published models through `torch.compile`, beside eager mode. Their weights are downloaded once."""

import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torchvision.models import resnet18
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

import kiln.pytorch

STRICT = {"backend": kiln.pytorch.backend, "options": {"fallback": False}, "fullgraph": True}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def _afresh():
    torch._dynamo.reset()
    torch.manual_seed(0)
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def assert_close(got, wanted):
    """The error may be a hundred-thousandth of the largest element."""
    torch.testing.assert_close(got, wanted, rtol=0, atol=1e-5 * wanted.abs().max().item())


def test_resnet18(device):
    model = resnet18()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    model.to(device).eval()
    images = torch.nn.functional.interpolate(torch.randn(2, 3, 14, 14, device=device), 224, mode="bicubic")
    assert_close(torch.compile(model, **STRICT)(images), model(images))


def test_minilm_on_a_padded_batch(device):
    model = AutoModel.from_pretrained(MINILM, dtype=torch.float32).to(device)
    sentences = ["A kiln fires clay.", "Tiles are glazed, and then fired for a second time at a lower heat."]
    batch = AutoTokenizer.from_pretrained(MINILM)(sentences, padding=True, return_tensors="pt").to(device)
    got, wanted = torch.compile(model, **STRICT)(**batch), model(**batch)
    assert_close(got.last_hidden_state, wanted.last_hidden_state)
    assert_close(got.pooler_output, wanted.pooler_output)


@pytest.fixture
def smollm(device):
    """The model and a prompt."""
    chat = [{"role": "user", "content": "What is a kiln used for?"}]
    prompt = AutoTokenizer.from_pretrained(SMOLLM).apply_chat_template(
        chat, add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )
    return AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32).to(device), prompt.to(device)


def test_smollm2_logits(smollm):
    model, prompt = smollm
    got, wanted = (each(**prompt, use_cache=False) for each in (torch.compile(model, **STRICT), model))
    assert_close(got.logits, wanted.logits)


def test_smollm2_generates_with_a_static_cache(smollm):
    model, prompt = smollm

    def generate():
        # On a GPU, transformers would otherwise compile the forward pass itself, with Inductor.
        return model.generate(
            **prompt, min_new_tokens=24, max_new_tokens=24, do_sample=False, cache_implementation="static",
            disable_compile=True, output_logits=True, return_dict_in_generate=True,
        )  # fmt: skip

    wanted = generate()
    model.forward = torch.compile(model.forward, **STRICT)
    got = generate()
    assert got.sequences.tolist() == wanted.sequences.tolist()
    assert_close(torch.stack(got.logits), torch.stack(wanted.logits))
