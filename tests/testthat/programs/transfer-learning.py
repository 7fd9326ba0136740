# Trains the last layers of a ResNet on a folder of images, which two workers read.
import os
import shutil
import tempfile

import torch
import torchvision
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms

torch.manual_seed(6)

folder = tempfile.mkdtemp()
colors = ["red", "green", "blue"]
for channel in range(3):
    os.mkdir(os.path.join(folder, colors[channel]))
    for i in range(1, 6):
        pixels = torch.rand(3, 40, 48) / 2
        pixels[channel] += 0.5
        torchvision.utils.save_image(pixels, os.path.join(folder, colors[channel], f"{i}.png"))


class Erase:
    def __init__(self, size):
        self.size = size

    def __call__(self, image):
        top = torch.randint(0, image.size(1) - self.size, (1,)).item()
        image[:, top : top + self.size, :] = 0
        return image


def tag_worker(image):
    return image + 0.1 * (torch.utils.data.get_worker_info().id + 1)


transform = transforms.Compose(
    [
        transforms.Resize(36),
        transforms.RandomCrop((32, 32)),
        transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(brightness=0.2),
        transforms.ToTensor(),
        Erase(4),
        transforms.Lambda(tag_worker),
        transforms.Normalize([0.5, 0.4, 0.3], [1, 2, 1]),
    ]
)
images = torchvision.datasets.ImageFolder(folder, transform=transform)
parts = torch.utils.data.random_split(images, [12, 3])
training = DataLoader(parts[0], batch_size=6, shuffle=True, num_workers=2, multiprocessing_context="fork")
held_out = DataLoader(parts[1], batch_size=2, num_workers=2, multiprocessing_context="fork")

model = torchvision.models.resnet18(weights=None)
parameters = dict(model.named_parameters())
for name in parameters:
    parameters[name].requires_grad = name.startswith("layer4.1.bn")
model.fc = nn.Linear(model.fc.in_features, len(images.classes))
trained = [p for p in model.parameters() if p.requires_grad]
optimizer = torch.optim.SGD(trained, lr=0.01, momentum=0.9)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=1, gamma=0.5)
losses = []
for _epoch in range(2):
    for batch in training:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(batch[0]), batch[1])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    scheduler.step()

model.eval()
with torch.inference_mode():
    logits = torch.cat([model(batch[0]) for batch in held_out])
shutil.rmtree(folder)
result = {
    "losses": losses,
    "logits": logits,
    "red": images.class_to_idx["red"],
    "trained": len(trained),
    "scale": model.layer4[1].bn2.weight[:8],
}
