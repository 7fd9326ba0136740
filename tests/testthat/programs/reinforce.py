# REINFORCE, for a walker in a corridor whose goal is at the right end.
import torch
from torch import nn
from torch.distributions import Categorical

torch.manual_seed(5)


class Corridor:
    def __init__(self, size):
        self.size = size

    def observe(self):
        return [self.place / self.size, self.time / 10]

    def reset(self):
        self.place = 0
        self.time = 0
        return self.observe()

    def step(self, action):
        self.place = max(0, self.place + [-1, 0, 1][action])
        self.time += 1
        arrived = self.place == self.size
        return {"state": self.observe(), "reward": 1 if arrived else -0.1, "done": arrived or self.time >= 8}


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 3))
        self.log_probs = []
        self.rewards = []

    def forward(self, x):
        return self.net(x).softmax(dim=1)


def act(policy, state):
    choice = Categorical(policy(torch.tensor(state).unsqueeze(0)))
    action = choice.sample()
    policy.log_probs.append(choice.log_prob(action))
    return action.item()


def learn(policy, optimizer, discount=0.9):
    future = 0
    returns = []
    for reward in reversed(policy.rewards):
        future = reward + discount * future
        returns.insert(0, future)
    returns = torch.tensor(returns)
    returns = (returns - returns.mean()) / (returns.std() + torch.finfo(torch.float32).eps)
    loss = -(torch.cat(policy.log_probs) * returns).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    policy.log_probs = []
    policy.rewards = []
    return loss.item()


corridor = Corridor(2)
policy = Policy()
optimizer = torch.optim.SGD(policy.parameters(), lr=0.1, momentum=0.5)
actions = []
totals = []
losses = []
for _episode in range(8):
    state = corridor.reset()
    while True:
        actions.append(act(policy, state))
        outcome = corridor.step(actions[-1])
        policy.rewards.append(outcome["reward"])
        state = outcome["state"]
        if outcome["done"]:
            break
    totals.append(sum(policy.rewards))
    losses.append(learn(policy, optimizer))

result = {"actions": actions, "totals": totals, "losses": losses, "weight": policy.net[0].weight}
