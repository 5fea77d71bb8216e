"""Published models of transformers and timm, and how each is called. PyTorch is their library."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

_NEW_TOKENS = 16


class Published(NamedTuple):
    kind: str  # The class in transformers, or "timm".
    name: str  # On the Hugging Face hub.
    inputs: dict[str, tuple[int, ...]]  # The shapes of its arguments.
    tiny: dict[str, Any]  # What makes its configuration small.
    generates: bool = False


_TEXT = {
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "num_attention_heads": 2,
    "intermediate_size": 48,
}
_IMAGE = (1, 3, 224, 224)
MODELS = {
    "MiniLM": Published(
        "AutoModel",
        "sentence-transformers/all-MiniLM-L6-v2",
        {"input_ids": (8, 32), "attention_mask": (8, 32)},
        _TEXT,
    ),
    "BERT": Published(
        "AutoModel",
        "google-bert/bert-base-uncased",
        {"input_ids": (1, 128), "attention_mask": (1, 128)},
        _TEXT,
    ),
    "GPT-2": Published(
        "AutoModelForCausalLM",
        "openai-community/gpt2",
        {"input_ids": (1, 32), "attention_mask": (1, 32)},
        {"n_layer": 2, "n_embd": 32, "n_head": 2},
        True,
    ),
    "Llama": Published(
        "AutoModelForCausalLM",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        {"input_ids": (1, 32), "attention_mask": (1, 32)},
        _TEXT | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8},
        True,
    ),
    "T5": Published(
        "AutoModelForSeq2SeqLM",
        "google-t5/t5-small",
        {"input_ids": (1, 128), "decoder_input_ids": (1, 32)},
        {"num_layers": 1, "num_decoder_layers": 1, "d_model": 32, "d_kv": 8, "d_ff": 48},
    ),
    "ViT": Published(
        "AutoModelForImageClassification",
        "google/vit-base-patch16-224",
        {"pixel_values": _IMAGE},
        _TEXT,
    ),
    "ResNet-50": Published("timm", "resnet50.a1_in1k", {"x": _IMAGE}, {}),
    "Whisper": Published(
        "AutoModelForSpeechSeq2Seq",
        "openai/whisper-tiny",
        {"input_features": (1, 80, 3000), "decoder_input_ids": (1, 16)},
        {
            "encoder_layers": 1,
            "decoder_layers": 1,
            "d_model": 24,
            "encoder_ffn_dim": 48,
            "decoder_ffn_dim": 48,
        },
    ),
    "wav2vec2": Published(
        "AutoModelForCTC",
        "facebook/wav2vec2-base-960h",
        {"input_values": (1, 48000)},
        _TEXT | {"conv_dim": [16] * 7},
    ),
}


def load(model: Published, tiny: bool = False) -> Any:
    torch = import_module("torch")
    torch.manual_seed(0)
    if model.kind == "timm":
        return import_module("timm").create_model(model.name, pretrained=True).eval()
    library = import_module("transformers")
    library.utils.logging.disable_progress_bar()
    kind = getattr(library, model.kind)
    if not tiny:
        return kind.from_pretrained(model.name, dtype=torch.float32).eval()
    config = library.AutoConfig.from_pretrained(model.name, **model.tiny)
    return kind.from_config(config, dtype=torch.float32).eval()


def arguments(shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    """The mask pads the end of each row but the first."""
    torch = import_module("torch")
    source = torch.Generator().manual_seed(1)

    def made(name: str, shape: tuple[int, ...]) -> Any:
        if name == "attention_mask":
            return (torch.arange(shape[1]) < shape[1] - torch.arange(shape[0])[:, None]).long()
        if name.endswith("ids"):
            return torch.randint(1000, 20000, shape, generator=source)
        return torch.randn(shape, generator=source)

    return {name: made(name, shape) for name, shape in shapes.items()}


def first_tensor(result: Any) -> Any:
    return result if hasattr(result, "shape") else result[0]


def inference(model: Published, module: Any) -> Callable[[], Any]:
    """A language model generates tokens with its cache, and gives their logits."""
    torch, given = import_module("torch"), arguments(model.inputs)
    counts = {"min_new_tokens": _NEW_TOKENS, "max_new_tokens": _NEW_TOKENS, "pad_token_id": 0}
    returned = {"output_logits": True, "return_dict_in_generate": True}

    @torch.no_grad()
    def run() -> Any:
        if not model.generates:
            return first_tensor(module(**given))
        return torch.stack(module.generate(**given, do_sample=False, **counts, **returned).logits)

    return run


def loss(result: Any) -> Any:
    """A cross entropy over the last dimension of the model's first result."""
    torch, rows = import_module("torch"), first_tensor(result).flatten(0, -2)
    return torch.nn.functional.cross_entropy(rows, torch.arange(len(rows)) % rows.shape[1])
