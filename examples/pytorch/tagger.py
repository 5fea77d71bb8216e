"""A BiLSTM tagger on packed sequences, with a checkpoint that is reloaded."""

import tempfile

import torch
from common import init, randint, setup
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
from torch.utils.data import DataLoader


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 8, padding_idx=0)
        self.lstm = nn.LSTM(8, 8, num_layers=2, bidirectional=True, batch_first=True)
        self.out = nn.Linear(16, 4)

    def forward(self, words, lengths):
        self.lstm.flatten_parameters()
        packed = pack_padded_sequence(
            self.embed(words), lengths.cpu(), batch_first=True, enforce_sorted=False
        )
        packed, (hidden, _) = self.lstm(packed)
        states, _ = pad_packed_sequence(packed, batch_first=True)
        return self.out(states + torch.cat([hidden[-2], hidden[-1]], 1)[:, None])


def collate(batch):
    tags = pad_sequence([s % 4 for s in batch], batch_first=True, padding_value=-100)
    return pad_sequence(batch, batch_first=True), tags, torch.LongTensor([len(s) for s in batch])


args, device = setup(steps=2)
loader = DataLoader([randint(1, 20, n) for n in (3, 5, 2, 4) * 2], batch_size=4, collate_fn=collate)
model = init(Tagger()).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)
scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=0)
for _ in range(args.steps):
    for words, tags, lengths in loader:
        optimizer.zero_grad()
        loss = nn.CrossEntropyLoss()(model(words.to(device), lengths).transpose(1, 2), tags)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        print(f"loss {loss:.6f} norm {norm:.6f}")
    scheduler.step(loss)
    print("lr", optimizer.param_groups[0]["lr"])
with tempfile.TemporaryDirectory() as folder:
    torch.save(
        {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "args": args},
        f"{folder}/c.pt",
    )
    checkpoint = torch.load(f"{folder}/c.pt", map_location=device, weights_only=False)
model = Tagger().eval()
print(model.load_state_dict(checkpoint["model"]))
_, predicted = torch.max(model(words, lengths).data, 2)
print("correct", predicted.eq(tags)[tags != -100].sum().item())
