"""The part of a probe that needs torch. It leaves the random numbers and the default device as they are."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from retorch import compat
from retorch.conditions import RetorchError
from retorch.devices import availability, selection
from retorch.doctor.snapshot import Card, Probe, Proof
from retorch.errors.classify import essence
from retorch.errors.sticky import first_fault


def describe_build(probe: Probe) -> None:
    probe.torch, probe.cuda, probe.hip = str(torch.__version__), torch.version.cuda or "", torch.version.hip or ""
    probe.numpy = getattr(sys.modules.get("numpy"), "__version__", "")
    if torch.backends.cuda.is_built():
        probe.architectures = compat.cuda_architectures()


def start_driver(probe: Probe) -> None:
    if fault := first_fault():
        probe.earlier_fault = fault.message
    if not torch.backends.cuda.is_built():
        return
    if problem := availability.why_unavailable("cuda"):
        probe.gpu_error = essence(str(problem.fields["python_message"]))
    else:
        for index in range(availability.count("cuda")):
            card = torch.cuda.get_device_properties(index)
            facts = Card(card.name, f"GPU-{card.uuid}", f"{card.major}.{card.minor}", card.total_memory)
            facts.held_bytes = torch.cuda.memory_reserved(index)
            facts.peak_bytes = torch.cuda.max_memory_reserved(index)
            probe.cards.append(facts)
    probe.cudnn = compat.cudnn_version()


def prove(probe: Probe, challenge: dict[str, Any]) -> None:
    try:
        device = selection.best_gpu()
    except RetorchError:
        device = torch.device("cuda", 0) if probe.cards else selection.CPU
    probe.device = selection.label(device)
    # Whole numbers, so that the product is exact in any order and precision.
    left, right, product = (torch.tensor(challenge[name], device="cpu") for name in ("left", "right", "product"))

    def attempt(name: str, where: torch.device, proof: Callable[[], str]) -> None:
        result = Proof(name, selection.label(where))
        try:
            result.wrong = proof()
        except Exception as error:
            result.error = essence(str(error)) or type(error).__name__
        probe.proofs.append(result)

    # The CPU's BLAS is the one that R's can shadow.
    attempt("kernel", selection.CPU, lambda: _kernel(left, right, product, selection.CPU))
    if device != selection.CPU:
        attempt("kernel", device, lambda: _kernel(left, right, product, device))
    attempt("round_trip", device, lambda: _round_trip(product, device))
    attempt("training", device, lambda: _training_step(left, device))


def _kernel(left: torch.Tensor, right: torch.Tensor, product: torch.Tensor, device: torch.device) -> str:
    for dtype in (torch.float32, torch.float64) if device == selection.CPU else (torch.float32,):
        x, y = left.to(device, dtype), right.to(device, dtype)
        # A batch takes another routine of the BLAS.
        result = torch.stack([x @ y, *torch.bmm(torch.stack([x, x]), torch.stack([y, y]))]).cpu()
        if not bool((result == product.to(dtype)).all()):
            return f"a {str(dtype)[6:]} product differs from R's by up to {float((result - product).abs().max()):.3g}"
    return ""


def _round_trip(values: torch.Tensor, device: torch.device) -> str:
    sent = (values / 7).float()
    # Through NumPy, as R's data goes: torch may have been built for another NumPy.
    back = torch.from_numpy(sent.numpy()).to(device, copy=True).cpu().numpy()
    return "" if back.tobytes() == sent.numpy().tobytes() else "the values came back changed"


def _training_step(data: torch.Tensor, device: torch.device) -> str:
    """A convolution, to reach cuDNN. By hand, since torch.optim takes seconds to import."""
    with torch.inference_mode(False), torch.enable_grad():
        images = (data.float() / data.abs().max()).reshape(4, 1, -1, data.shape[1]).to(device)
        weights = torch.zeros(1, 1, 3, 3, dtype=torch.float32, device=device, requires_grad=True)

        def loss(weights: torch.Tensor) -> torch.Tensor:
            return (torch.nn.functional.conv2d(images, weights, padding=1) - images).square().mean()

        before = loss(weights)
        (gradient,) = torch.autograd.grad(before, weights)
        losses = before.item(), loss(weights - 0.1 * gradient).item()
    return "" if losses[1] < losses[0] else "the loss went from {:.3g} to {:.3g}".format(*losses)
