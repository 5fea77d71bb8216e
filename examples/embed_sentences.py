"""Exports MiniLM from transformers once, and then embeds sentences where there is no PyTorch.

python examples/embed_sentences.py export minilm.flow
python examples/embed_sentences.py compare minilm.flow "A cat sleeps." "A kitten naps."
"""

import click
import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import flowjit as flow

NAME, MAX_TOKENS = "sentence-transformers/all-MiniLM-L6-v2", 256


@click.group(help="Embeds sentences with MiniLM.")
def main():
    pass


@main.command(help="Writes the model's program. Only this needs PyTorch and transformers.")
@click.argument("path", type=click.Path(dir_okay=False))
def export(path):
    import torch
    from transformers import AutoModel

    class Embedder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = AutoModel.from_pretrained(NAME)

        def forward(self, ids, mask):
            states = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
            return torch.nn.functional.normalize((states * mask[..., None]).sum(1))

    example = tuple(torch.ones(2, 9, dtype=torch.int64) for _ in range(2))
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=MAX_TOKENS)}
    exported = torch.export.export(Embedder().eval(), example, dynamic_shapes=(sizes, sizes))
    flow.export.save(flow.export.from_torch(exported), path)


@main.command(help="Prints the cosine similarity of the first sentence to each.")
@click.argument("path", type=click.Path(exists=True, dir_okay=False))
@click.argument("sentences", nargs=-1, required=True)
def compare(path, sentences):
    tokenizer = Tokenizer.from_file(hf_hub_download(NAME, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    encoded = tokenizer.encode_batch(sentences)
    ids, mask = np.array([x.ids for x in encoded]), np.array([x.attention_mask for x in encoded])
    vectors = flow.export.load(path).module()(ids, mask).numpy()
    for similarity, sentence in zip(vectors @ vectors[0], sentences, strict=True):
        print(f"{similarity:.4f} {sentence}")


if __name__ == "__main__":
    main()
