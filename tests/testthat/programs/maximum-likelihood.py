# Poisson regression with an offset by maximum likelihood, with standard errors from the Hessian.
import torch

torch.manual_seed(8)

n = 60
x = torch.cat([torch.ones(n, 1), torch.randn(n, 2)], dim=1).double()
exposure = 1 + 2 * torch.rand(n, dtype=torch.float64)
y = torch.poisson(exposure * torch.exp(x @ torch.tensor([0.5, -0.3, 0.8], dtype=torch.float64)))


def negative_log_likelihood(beta):
    rate = torch.exp(x @ beta + torch.log(exposure))
    return -torch.distributions.Poisson(rate).log_prob(y).sum()


beta = torch.zeros(3, dtype=torch.float64, requires_grad=True)
optimizer = torch.optim.LBFGS([beta], lr=1, max_iter=50, tolerance_change=1e-14, line_search_fn="strong_wolfe")
path = []


def closure():
    optimizer.zero_grad()
    loss = negative_log_likelihood(beta)
    loss.backward()
    path.append(loss.item())
    return loss


optimizer.step(closure)
estimate = beta.detach()
hessian = torch.autograd.functional.hessian(negative_log_likelihood, estimate)
covariance = torch.linalg.inv(hessian)
errors = torch.sqrt(covariance.diag())
result = {
    "path": path[:5],
    "estimate": estimate,
    "covariance": covariance,
    "p_values": 2 * torch.special.ndtr(-abs(estimate / errors)),
    "aic": 2 * negative_log_likelihood(estimate).item() + 2 * len(estimate),
}
