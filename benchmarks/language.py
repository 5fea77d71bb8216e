"""SmolLM2's published weights in each width, beside llama.cpp and PyTorch."""

import json
import os
import subprocess
from collections.abc import Iterator
from importlib import import_module
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from benchmarks.breadth import example
from benchmarks.options import Options, Rows
from benchmarks.results import Row
from benchmarks.turns import Figures, in_turns, side

_PROMPT, _TOKENS = 128, 16
# llama.cpp's name for each width. Q4_0 is its fastest of four bits.
_WIDTHS = {"float32": "F32", "float16": "F16", "bfloat16": "BF16", "8 bits": "Q8_0"}
_WIDTHS["4 bits"] = "Q4_0"
# Both sides must continue the first with the second. Their roundings differ, so no more is asked.
_KNOWN = "1, 2, 3, 4, 5, 6, 7, 8,", " 9"


def _published(name: str) -> str:
    return import_module("huggingface_hub").hf_hub_download(
        example("chat", "flowjit")["NAME"], name
    )


def _require_known(text: str) -> None:
    if not text.startswith(_KNOWN[1]):
        raise SystemExit(f"{_KNOWN[0]!r} was continued with {text!r}")


def _in_python(library: str, width: str, how: str) -> Iterator[Figures]:
    """The tokens of each turn are at positions that no earlier one had."""
    lib, names = import_module(library), example("chat", library)
    if library == "torch":
        lib.load = import_module("safetensors.torch").load_file
    model, generate = names["pretrained"](), names["generate"]
    if width.endswith("bits"):
        lib.nn.utils.quantize(model, int(width[0]))
    else:
        model.to(getattr(lib, width))
    run = {"exported": names["exported"], "compiled": lib.compile, "eager": lambda x: x}[how](model)
    tokenizer = names["Tokenizer"].from_file(_published("tokenizer.json"))
    _require_known(tokenizer.decode([*generate(run, tokenizer.encode(_KNOWN[0]).ids, 2)]))
    prompt = list(range(_PROMPT))
    next(tokens := generate(run, prompt, names["POSITIONS"] - _PROMPT))
    while True:
        began = perf_counter()
        for _ in range(_TOKENS):
            next(tokens)
        token, began = (perf_counter() - began) / _TOKENS, perf_counter()
        # The same prompt leaves the cache as it was.
        for _ in range(how == "exported"):
            next(generate(run, prompt, 1))
        yield {"token": token, "prompt": perf_counter() - began}


def _write_gguf(path: str) -> Iterator[Figures]:
    gguf, names = import_module("gguf"), example("chat", "flowjit")
    writer, head = gguf.GGUFWriter(path, "llama"), names["HEAD"]
    for key, name in {
        "block_count": "LAYERS", "context_length": "POSITIONS", "embedding_length": "WIDTH",
        "feed_forward_length": "HIDDEN", "head_count": "HEADS", "head_count_kv": "KV_HEADS",
        "rope_freq_base": "ROPE_BASE", "layer_norm_rms_eps": "EPSILON", "vocab_size": "VOCAB",
    }.items():  # fmt: skip
        getattr(writer, f"add_{key}")(names[name])
    vocabulary = json.loads(Path(_published("tokenizer.json")).read_text())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary["vocab"], key=vocabulary["vocab"].get))
    writer.add_token_merges(vocabulary["merges"])
    renamed = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, names["LAYERS"])
    for name, x in import_module("flowjit").load(_published("model.safetensors")).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # It rotates neighbouring elements, where the published model rotates a head's halves.
            x = x.view(-1, 2, head // 2, x.shape[1]).transpose(1, 2).reshape(x.shape)
        writer.add_tensor(renamed.get_name(name, (".weight",)), x.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    yield {}


def _in_llama_cpp(programs: str, source: str, width: str) -> Iterator[Figures]:
    def run(name: str, *arguments: Any) -> str:
        command = [str(x) for x in (Path(programs, f"llama-{name}"), *arguments)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def seconds(*arguments: Any) -> float:
        # Its own kernels are faster at this size than the BLAS device that it would choose.
        settings = "-t", len(os.sched_getaffinity(0)), "-dev", "none", "-r", 1, "-o", "json"
        found = run("bench", "-m", path, *settings, *arguments)
        return json.loads(found)[0]["avg_ns"] / 1e9

    run("quantize", "--pure", source, path := f"{source}.{width}", width)
    _require_known(run("simple", "-m", path, "-n", 2, _KNOWN[0]).partition(_KNOWN[0])[2])
    for depth in count(_PROMPT, _TOKENS):
        token = seconds("-p", 0, "-n", _TOKENS, "-d", depth) / _TOKENS
        yield {"token": token, "prompt": seconds("-p", _PROMPT, "-n", 0)}


def beside_llama_cpp(options: Options) -> Rows:
    if not (widths := [x for x in _WIDTHS if options.wants(x, False)]):
        return
    if options.llama_cpp is None:
        raise SystemExit("the suite llama-cpp needs --llama-cpp, which `make bench` gives")
    with TemporaryDirectory() as folder:
        with side(_write_gguf, source := f"{folder}/model.gguf") as turn:
            turn()
        for width in widths:
            peer = side(_in_llama_cpp, options.llama_cpp, source, _WIDTHS[width])
            sides = [side(_in_python, "flowjit", width, "exported"), peer]
            ours, theirs = in_turns(sides, options.rounds)
            for key, name in ("token", "A token"), ("prompt", f"A prompt of {_PROMPT}"):
                row = Row(f"{name}, {width}", ours[key], theirs[key], "llama.cpp", least_speed=0.9)
                yield "llama-cpp", row


def beside_pytorch(options: Options) -> Rows:
    for width in (x for x in ("float32", "bfloat16") if options.wants(x, False)):
        ways = ("flowjit", width, "compiled"), ("torch", width, "eager")
        found = in_turns([side(_in_python, *way) for way in ways], options.rounds + 2)
        times = (x["token"] for x in found)
        yield "tokens", Row(f"A token, {width}", *times, "PyTorch", least_speed=1.5)
