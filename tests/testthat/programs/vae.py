# A variational autoencoder for binary patterns.
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(1)


class VAE(nn.Module):
    def __init__(self, side, hidden=16, latent=2):
        super().__init__()
        self.side = side
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(side * side, hidden), nn.ReLU())
        self.heads = nn.Linear(hidden, 2 * latent)
        self.decoder = nn.Sequential(nn.Linear(latent, hidden), nn.ReLU(), nn.Linear(hidden, side**2))

    def encode(self, x):
        return self.heads(self.encoder(x)).chunk(2, dim=1)

    def draw(self, mu, log_var):
        if not self.training:
            return mu
        return mu + torch.randn_like(mu) * torch.exp(0.5 * log_var)

    def decode(self, z):
        return torch.sigmoid(self.decoder(z)).view(-1, 1, self.side, self.side)

    def forward(self, x):
        q = self.encode(x)
        return {"image": self.decode(self.draw(*q)), "mu": q[0], "log_var": q[1]}


def negative_elbo(x, image, mu, log_var):
    fit = functional.binary_cross_entropy(image, x, reduction="sum")
    divergence = -0.5 * torch.sum(1 + log_var - mu**2 - log_var.exp())
    return (fit + divergence) / x.size(0)


images = (torch.rand(40, 1, 4, 4) < torch.linspace(0.1, 0.9, 4)).float()
loader = DataLoader(TensorDataset(images), batch_size=16, shuffle=True)
model = VAE(4)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2, betas=(0.8, 0.99))
losses = []
for _epoch in range(3):
    for batch in loader:
        loss = negative_elbo(batch[0], **model(batch[0]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

model.eval()
with torch.no_grad():
    rebuilt = model(images[:3])["image"]
    samples = model.decode(torch.randn(2, 2))
result = {"losses": losses, "rebuilt": rebuilt, "samples": samples, "heads": model.heads.weight}
