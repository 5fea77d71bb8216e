"""GPT-2, with a key-value (KV) cache. The model also runs in PyTorch.

python examples/gpt2.py "A compiler is"
"""

import click
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import flowjit as torch

nn = torch.nn
NAME, WIDTH, HEADS, LAYERS, POSITIONS, VOCAB = "openai-community/gpt2", 768, 12, 12, 1024, 50257


class Projection(nn.Module):
    """A linear layer whose weight is stored as (inputs, outputs), as the published ones are."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(0.02 * torch.randn(inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x):
        return torch.addmm(self.bias, x, self.weight)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.c_attn, self.c_proj = Projection(WIDTH, 3 * WIDTH), Projection(WIDTH, WIDTH)

    def forward(self, x, cache, start, future):
        end = start + len(x)
        projected = self.c_attn(x).view(len(x), 3, HEADS, -1).permute(1, 2, 0, 3)
        cache[:, :, start:end] = projected[1:]
        query, keys, values = projected[0], cache[0, :, :end], cache[1, :, :end]
        scores = (query * query.shape[-1] ** -0.5) @ keys.mT
        scores.masked_fill_(future, float("-inf"))
        return self.c_proj((scores.softmax(-1) @ values).transpose(0, 1).flatten(1))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln_1, self.attn, self.ln_2 = nn.LayerNorm(WIDTH), Attention(), nn.LayerNorm(WIDTH)
        self.mlp = nn.Sequential()
        self.mlp.c_fc = Projection(WIDTH, 4 * WIDTH)
        self.mlp.gelu = nn.GELU(approximate="tanh")
        self.mlp.c_proj = Projection(4 * WIDTH, WIDTH)

    def forward(self, x, *context):
        x = x + self.attn(self.ln_1(x), *context)
        return x + self.mlp(self.ln_2(x))


class GPT2(nn.Module):
    def __init__(self):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(VOCAB, WIDTH), nn.Embedding(POSITIONS, WIDTH)
        self.h = nn.ModuleList(Block() for _ in range(LAYERS))
        self.ln_f = nn.LayerNorm(WIDTH)

    def forward(self, tokens, caches, start):
        """The logits of the token that follows `tokens`, which come after `start` cached ones."""
        positions = torch.arange(start + len(tokens))
        future = positions > positions[start:, None]
        x = self.wte(tokens) + self.wpe(positions[start:])
        for block, cache in zip(self.h, caches, strict=True):
            x = block(x, cache, start, future)
        return nn.functional.linear(self.ln_f(x[-1]), self.wte.weight)


def empty_caches(length):
    return torch.zeros(LAYERS, 2, HEADS, length, WIDTH // HEADS).unbind()


def pretrained():
    model, state = GPT2(), torch.load(hf_hub_download(NAME, "model.safetensors"))
    # The file also holds each layer's causal mask.
    model.load_state_dict({name: x for name, x in state.items() if not name.endswith(".attn.bias")})
    return model.eval()


@torch.no_grad()
def generate(model, prompt, count):
    """Yields the likeliest next token, `count` times."""
    caches, tokens, start = empty_caches(len(prompt) + count), torch.tensor(prompt), 0
    for _ in range(count):
        logits = model(tokens, caches, start)
        tokens, start = logits.argmax()[None], start + len(tokens)
        yield tokens.item()


@click.command(help="Continues a text with GPT-2.")
@click.argument("prompt")
@click.option("--tokens", default=40, type=click.IntRange(1), help="How many to add.")
def main(prompt, tokens):
    tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
    given = tokenizer.encode(prompt).ids
    if not 0 < len(given) <= POSITIONS - tokens:
        raise click.UsageError(
            f"The prompt has {len(given)} tokens. It needs one, and with the {tokens} new ones "
            f"there may be {POSITIONS}."
        )
    print(tokenizer.decode([*given, *generate(pretrained(), given, tokens)]))


if __name__ == "__main__":
    main()
