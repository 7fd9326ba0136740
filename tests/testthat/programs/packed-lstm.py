# A bidirectional LSTM that tags and classifies sequences of different lengths.
import torch
from torch import nn
from torch.nn.utils import rnn
from torch.utils.data import DataLoader, Dataset

torch.manual_seed(3)


class Sentences(Dataset):
    def __init__(self, lengths):
        self.tokens = [torch.randint(1, 10, (n,)) for n in lengths]

    def __len__(self):
        return len(self.tokens)

    def __getitem__(self, i):
        return {"tokens": self.tokens[i], "label": self.tokens[i].sum() % 2}


def collate(items):
    tokens = [item["tokens"] for item in items]
    labels = torch.stack([item["label"] for item in items])
    return {"x": rnn.pad_sequence(tokens, batch_first=True), "lengths": [len(x) for x in tokens], "y": labels}


class Tagger(nn.Module):
    def __init__(self, words, width):
        super().__init__()
        self.embedding = nn.Embedding(words, width, padding_idx=0)
        self.lstm = nn.LSTM(width, width, num_layers=2, batch_first=True, dropout=0.25, bidirectional=True)
        self.tag = nn.Linear(2 * width, 3)
        self.classify = nn.Linear(2 * width, 2)

    def forward(self, x, lengths):
        packed = rnn.pack_padded_sequence(self.embedding(x), lengths, batch_first=True, enforce_sorted=False)
        start = torch.zeros(2 * self.lstm.num_layers, x.shape[0], self.lstm.hidden_size)
        out = self.lstm(packed, (start, start))
        padded = rnn.pad_packed_sequence(out[0], batch_first=True)[0]
        hidden = out[1][0]
        return self.tag(padded), self.classify(torch.cat([hidden[-2], hidden[-1]], dim=1))


loader = DataLoader(Sentences([3, 6, 1, 4, 5, 2, 6, 3, 2]), batch_size=4, shuffle=True, collate_fn=collate)
model = Tagger(10, 5)
optimizer = torch.optim.RMSprop(model.parameters(), lr=0.01)
criterion = nn.CrossEntropyLoss(ignore_index=-100)
losses = []
norms = []
for _epoch in range(2):
    for batch in loader:
        tags = (batch["x"] % 3).masked_fill(batch["x"] == 0, -100)
        scores = model(batch["x"], batch["lengths"])
        loss = criterion(scores[0].transpose(1, 2), tags) + criterion(scores[1], batch["y"])
        optimizer.zero_grad()
        loss.backward()
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 1).item())
        optimizer.step()
        losses.append(loss.item())

scores = model.eval()(torch.tensor([[4, 2, 0], [1, 7, 9]]), [2, 3])
result = {"losses": losses, "norms": norms, "tags": scores[0], "classes": scores[1], "words": model.embedding.weight}
