"""The .safetensors format: a length, a JSON header, and then each tensor's bytes."""

from __future__ import annotations

import importlib
import json
from collections.abc import Mapping
from functools import cache
from typing import Any, BinaryIO

import torch

from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.storage import placing, provenance

# Ctrl-C is noticed between two writes.
_BYTES_A_WRITE = 2**24


def is_named(path: str) -> bool:
    return path.lower().endswith(".safetensors")


def checked(content: object) -> dict[str, torch.Tensor]:
    content = {"tensor": content} if isinstance(content, torch.Tensor) else content
    if not isinstance(content, Mapping) or not all(isinstance(each, torch.Tensor) for each in content.values()):
        message = "A .safetensors file holds only a tensor, a module's weights, or a flat named list of tensors."
        raise RetorchError("argument", message, "Use a .pt file.")
    for name, tensor in content.items():
        if name == "__metadata__" or tensor.layout != torch.strided or tensor.is_nested or not _code_of(tensor.dtype):
            message = f"A .safetensors file cannot hold `{name}`, for its name, its dtype or its sparse layout."
            raise RetorchError("argument", message, "Use a .pt file.")
    return {str(name): each.detach() for name, each in content.items()}


def write(tensors: dict[str, torch.Tensor], file: BinaryIO, marks: dict[str, Any]) -> None:
    """The library's own writer first copies every tensor, and then once more if one is shared or transposed."""
    # The widest first, so that each is aligned.
    ordered = sorted(tensors.items(), key=lambda pair: (-pair[1].element_size(), pair[0]))
    # Hugging Face refuses metadata that does not name the format.
    entries: dict[str, Any] = {"__metadata__": {"format": "pt", "retorch": json.dumps(marks)}} if marks else {}
    end = 0
    for name, tensor in ordered:
        offsets = [end, end := end + tensor.nbytes]
        entries[name] = {"dtype": _code_of(tensor.dtype), "shape": list(tensor.shape), "data_offsets": offsets}
    header = json.dumps(entries, ensure_ascii=False, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    file.write(len(header).to_bytes(8, "little") + header)
    for _, tensor in ordered:
        _write_values(tensor, file)


def _write_values(tensor: torch.Tensor, file: BinaryIO) -> None:
    if tensor.nbytes > _BYTES_A_WRITE:
        for part in tensor.chunk(2) if len(tensor) > 1 else [tensor[0]]:
            _write_values(part, file)
    elif tensor.numel():
        part = torch.empty(tensor.shape, dtype=tensor.dtype, device=CPU).copy_(tensor)
        file.write(part.view(-1).view(torch.uint8).numpy().data)


def read(path: str, device: torch.device | None) -> dict[str, torch.Tensor]:
    with importlib.import_module("safetensors").safe_open(path, "pt") as file:
        marks = json.loads((file.metadata() or {}).get("retorch", "{}"))
        mapped = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    with placing.on(device):
        # Copied, since the loader maps the file, which may be written again.
        return provenance.with_metadata({name: each.to(device, copy=True) for name, each in mapped.items()}, marks)


@cache
def _code_of(dtype: torch.dtype) -> str | None:
    """The format's name for it, as the library writes it."""
    library = importlib.import_module("safetensors.torch")
    try:
        sample = library.save({"x": torch.empty(1, dtype=dtype, device=CPU)})
    except Exception:
        return None
    entry = json.loads(sample[8 : 8 + int.from_bytes(sample[:8], "little")])["x"]
    # A packed dtype has another shape in the file.
    return str(entry["dtype"]) if entry["shape"] == [1] else None
