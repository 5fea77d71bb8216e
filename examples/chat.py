"""Answers a question with SmolLM2, a Llama of 135M parameters. The model also runs in PyTorch.

python examples/chat.py "What is a compiler?" --bits 8
"""

import click
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import flowjit as torch

nn, F = torch.nn, torch.nn.functional
NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
WIDTH, HIDDEN, LAYERS, HEADS, KV_HEADS, HEAD, VOCAB = 576, 1536, 30, 9, 3, 64, 49152
ROPE_BASE, EPSILON, END_OF_TURN = 1e5, 1e-5, 2
POSITIONS = 1024  # That the cache holds. The model was trained on 8,192.
TURNS = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


def rotated(x, cos, sin):
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q_proj, self.o_proj = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.k_proj, self.v_proj = (nn.Linear(WIDTH, KV_HEADS * HEAD, bias=False) for _ in range(2))
        self.register_buffer("cache", torch.zeros(2, KV_HEADS, POSITIONS, HEAD), persistent=False)

    def forward(self, x, start, angles, visible):
        query, key, value = (
            layer(x).unflatten(1, (-1, HEAD)).transpose(0, 1)
            for layer in (self.q_proj, self.k_proj, self.v_proj)
        )
        keys, values = self.cache[:, :, : start + len(x)]
        keys[:, start:], values[:, start:] = rotated(key, *angles), value
        query = rotated(query, *angles)
        mixed = F.scaled_dot_product_attention(query, keys, values, visible, enable_gqa=True)
        return self.o_proj(mixed.transpose(0, 1).flatten(1))


class MLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate_proj, self.up_proj = (nn.Linear(WIDTH, HIDDEN, bias=False) for _ in range(2))
        self.down_proj = nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x):
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.input_layernorm, self.self_attn = nn.RMSNorm(WIDTH, EPSILON), Attention()
        self.post_attention_layernorm, self.mlp = nn.RMSNorm(WIDTH, EPSILON), MLP()

    def forward(self, x, *context):
        x = x + self.self_attn(self.input_layernorm(x), *context)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed_tokens, self.norm = nn.Embedding(VOCAB, WIDTH), nn.RMSNorm(WIDTH, EPSILON)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, VOCAB, bias=False)
        self.head.weight = self.embed_tokens.weight

    def states(self, tokens, start):
        """`tokens` come after `start` others, which are in the cache."""
        x, seen = self.embed_tokens(tokens), torch.arange(start + len(tokens))
        positions = seen[start:, None]
        turns = positions * ROPE_BASE ** (torch.arange(0, HEAD, 2) / -HEAD)
        angles, visible = (turns.cos().to(x.dtype), turns.sin().to(x.dtype)), seen <= positions
        for layer in self.layers:
            x = layer(x, start, angles, visible)
        return self.norm(x)

    def forward(self, tokens, start):
        """The logits of the token that follows."""
        return self.head(self.states(tokens, start)[-1])


def pretrained():
    model, stored = Llama(), torch.load(hf_hub_download(NAME, "model.safetensors"))
    state = {name.removeprefix("model."): x for name, x in stored.items()}
    model.load_state_dict(state | {"head.weight": state["embed_tokens.weight"]})
    return model.eval()


def exported(model):
    """The model as one native program, for any prompt and position that the cache can hold."""
    count, start = torch.export.Dim("count", min=1, max=POSITIONS), torch.export.Dim.DYNAMIC
    example = torch.zeros(5, dtype=torch.int64), 7
    return torch.export.export(model, example, dynamic_shapes=[{0: count}, start]).module()


@torch.no_grad()
def generate(model, prompt, count):
    """Yields the likeliest next token, `count` times."""
    tokens, start = torch.tensor(prompt), 0
    for _ in range(count):
        tokens, start = model(tokens, start).argmax()[None], start + len(tokens)
        yield tokens.item()


@click.command(help="Answers a question with SmolLM2.")
@click.argument("question")
@click.option("--tokens", default=60, type=click.IntRange(1), help="The most to answer with.")
@click.option("--bits", default="32", type=click.Choice(["32", "8", "4"]), help="Of a weight.")
def main(question, tokens, bits):
    tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
    prompt, answer = tokenizer.encode(TURNS.format(question)).ids, []
    if len(prompt) + tokens > POSITIONS:
        raise click.UsageError(
            f"The question has {len(prompt)} tokens. With the {tokens} new ones there may be "
            f"{POSITIONS}."
        )
    model = pretrained() if bits == "32" else nn.utils.quantize(pretrained(), int(bits))
    for token in generate(model, prompt, tokens):
        if token == END_OF_TURN:
            break
        answer.append(token)
    print(tokenizer.decode(answer))


if __name__ == "__main__":
    main()
