"""The processes that train together under pt_launch() or torchrun. With one process, each collective does nothing."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from retorch import notices
from retorch.conditions import RetorchError
from retorch.devices import availability, names, selection
from retorch.entry_points import entry_point

T = TypeVar("T")

_WITHOUT_COLLECTIVES = ("mps", "xpu")


@dataclass(frozen=True)
class World:
    rank: int = 0
    world_size: int = 1
    is_launched: bool = False

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def broadcast(self, compute: Callable[[], T]) -> T:
        """What `compute` gives on rank 0, where alone it runs."""
        box: list[Any] = [compute() if self.is_main_process else None]
        if self.world_size > 1:
            dist.broadcast_object_list(box, device=selection.CPU)
        result: T = box[0]
        return result

    def all_gather(self, value: T) -> list[T]:
        values = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value)
        return values

    def all_reduce(self, amounts: list[float]) -> list[float]:
        if self.world_size == 1:
            return amounts
        summed = torch.tensor(amounts, dtype=torch.float64, device=selection.CPU)
        dist.all_reduce(summed)
        return summed.tolist()

    def average_gradients(self, parameters: list[torch.nn.Parameter]) -> None:
        """For those that are not the model's, which DistributedDataParallel does not see."""
        for parameter in parameters if self.world_size > 1 else ():
            if parameter.grad is not None:
                dist.all_reduce(parameter.grad.div_(self.world_size))

    def check_same_data(self, digest: object, difference: Callable[[Any, Any], str | None]) -> None:
        if any(self.all_gather(any(difference(each, digest) is not None for each in self.all_gather(digest)))):
            hint = "Each takes its share of the same rows. Call `pt_seed()` before anything random, such as a split."
            raise RetorchError("argument", "The processes hold different data.", hint)

    def sync_from_main(self, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
        """Takes over what a callback may have changed on rank 0."""
        if self.world_size == 1:
            return
        for tensor in (*model.parameters(), *model.buffers()):
            dist.broadcast(tensor.detach(), 0)
        settings = [{k: v for k, v in group.items() if k != "params"} for group in optimizer.param_groups]
        settings, is_trained = self.broadcast(lambda: (settings, [p.requires_grad for p in model.parameters()]))
        for group, on_main in zip(optimizer.param_groups, settings, strict=True):
            group.update(on_main)
        for parameter, flag in zip(model.parameters(), is_trained, strict=True):
            parameter.requires_grad_(flag)

    def wrap(self, model: torch.nn.Module, device: torch.device) -> torch.nn.Module:
        if not self.is_launched:
            return model
        return torch.nn.parallel.DistributedDataParallel(
            model, device_ids=[device] if device.type == "cuda" else None, find_unused_parameters=True
        )

    def without_sync(self, wrapped: Any) -> contextlib.AbstractContextManager[Any]:
        """Gradients that are found within are averaged together with the next ones."""
        return wrapped.no_sync() if self.is_launched else contextlib.nullcontext()


SINGLE_PROCESS = World()


def join(choice: object) -> tuple[World, torch.device]:
    """The world of this process, and its device."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return SINGLE_PROCESS, selection.resolve(choice)
    device = _own_device(choice)
    if device.type in _WITHOUT_COLLECTIVES:
        return SINGLE_PROCESS, device
    if not dist.is_initialized():
        if job := os.environ.get("RETORCH_JOB"):
            # For launcher.py.
            Path(job).with_name(f"joined-{os.environ['RANK']}").touch()
        # Gradients go through NCCL, which Windows lacks, and the few numbers on the CPU through gloo.
        has_nccl = device.type == "cuda" and dist.is_nccl_available()
        dist.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
    return World(dist.get_rank(), dist.get_world_size(), is_launched=True), device


def _own_device(choice: object) -> torch.device:
    device = selection.resolve(choice)
    if device.type in _WITHOUT_COLLECTIVES and int(os.environ["WORLD_SIZE"]) > 1:
        if choice is not None and names.parse(choice)[0] == "auto":
            return selection.CPU
        message = f"Several processes cannot train together on {selection.label(device)}."
        raise RetorchError("invalid_device", message, 'Train there in one process, or with `device = "cpu"`.')
    if device.type != "cuda":
        return device
    if choice is None or names.parse(choice)[1] is None:
        processes, cards = int(os.environ["LOCAL_WORLD_SIZE"]), availability.count("cuda")
        if processes > cards:
            message = f"Each of the {processes} processes on this machine needs a card, and there are {cards}."
            raise RetorchError("invalid_device", message, 'Lower `nproc`, or train with `device = "cpu"`.')
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    return device


def leave() -> None:
    if dist.is_available() and dist.is_initialized():
        dist.destroy_process_group()


@entry_point()
def cards() -> int:
    return availability.count("cuda")


@entry_point()
def check_platform(is_alone: bool) -> None:
    """Says what this machine cannot do, before any process starts."""
    if not dist.is_available():
        raise RetorchError("setup", "This build of PyTorch has no torch.distributed.", "`pt_install()` installs one.")
    if is_alone:
        return
    if cards():
        if not dist.is_nccl_available():
            notices.say_once(
                "This PyTorch has no NCCL, so the cards exchange their gradients through gloo and the CPU, which is "
                "slower. Linux and WSL have NCCL."
            )
    elif lone := next(filter(availability.count, _WITHOUT_COLLECTIVES), None):
        notices.say_once(
            f"Several processes cannot train together on {lone}, so they will use the CPU. To use that GPU, run the "
            "script in one process. Several GPUs need NVIDIA or AMD cards."
        )
