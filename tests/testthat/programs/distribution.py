# A logistic distribution, as the error of a regression and as a variational family.
import math

import torch
from torch import distributions, nn
from torch.distributions import constraints

torch.manual_seed(12)


class Logistic(distributions.Distribution):
    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}  # noqa: RUF012
    support = constraints.real
    has_rsample = True

    def __init__(self, loc, scale, validate_args=None):
        both = distributions.utils.broadcast_all(loc, scale)
        self.loc = both[0]
        self.scale = both[1]
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def mean(self):
        return self.loc

    @property
    def variance(self):
        return (math.pi * self.scale) ** 2 / 3

    def rsample(self, sample_shape=()):
        u = torch.rand(self._extended_shape(sample_shape))
        return self.loc + self.scale * (torch.log(u) - torch.log1p(-u))

    def log_prob(self, value):
        if self._validate_args:
            self._validate_sample(value)
        z = (value - self.loc) / self.scale
        return -z - 2 * nn.functional.softplus(-z) - torch.log(self.scale)

    def entropy(self):
        return torch.log(self.scale) + 2


x = torch.randn(30)
y = Logistic(2 * x, 0.5).sample()
loc = nn.Parameter(torch.tensor(0.0))
log_scales = nn.Parameter(torch.zeros(2))
optimizer = torch.optim.Adam([loc, log_scales], lr=0.1)
losses = []
for _step in range(8):
    posterior = Logistic(loc, log_scales[0].exp())
    slopes = posterior.rsample((5,))
    errors = distributions.Independent(Logistic(slopes[:, None] * x, log_scales[1].exp()), 1)
    loss = -(errors.log_prob(y) + distributions.Normal(0, 3).log_prob(slopes)).mean() - posterior.entropy()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())

positive = distributions.TransformedDistribution(posterior, [distributions.ExpTransform()])
try:
    refused = Logistic(0, -1) is None
except ValueError:
    refused = True
result = {
    "losses": losses,
    "moments": torch.stack([posterior.mean, posterior.stddev]),
    "draws": positive.sample((2, 3)),
    "density": positive.log_prob(torch.tensor([0.5, 2.0])),
    "refused": int(refused),
}
