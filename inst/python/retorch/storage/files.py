"""Reads and writes PyTorch and safetensors files: whole or not at all, and running nothing."""

from __future__ import annotations

import contextlib
import glob
import importlib
import io
import os
import re
import shutil
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from retorch.conditions import RetorchError
from retorch.devices import selection
from retorch.errors.classify import essence
from retorch.memory.retry import is_out_of_memory

# The newest version of each of retorch's own formats. Every older one must still be read.
VERSIONS = {"fit": 2, "checkpoint": 2, "r_value": 1, "bundle": 1}
_MARK = "retorch_format"


def with_format(name: str, content: dict[str, Any]) -> dict[str, Any]:
    return {_MARK: name, "version": VERSIONS[name], **content}


def format_of(content: object, where: str) -> str | None:
    """The name of retorch's format that `content` has, if any."""
    if not isinstance(content, dict) or not isinstance(name := content.get(_MARK), str):
        return None
    if content.get("version") not in range(1, VERSIONS.get(name, 0) + 1):
        message = f"{where} holds a {name} of format version {content.get('version')}, which this retorch cannot read."
        raise RetorchError("file", message, "Update retorch.")
    return name


def is_safetensors(path: str) -> bool:
    return path.lower().endswith(".safetensors")


def write(content: Any, path: str) -> None:
    # Through a link, to the file that it names.
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:100]}.{os.getpid()}.draft")
    try:
        with draft.open("wb") as file:
            if is_safetensors(path):
                file.write(_safetensors().save(content))
            else:
                torch.save(content, file)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except (OSError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or getattr(error.__context__, "strerror", None)
        if not reason:
            raise
        raise RetorchError("file", f"Cannot write {path}: {reason.lower()}.", "An earlier file is unchanged.") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def remove_drafts(path: Path) -> None:
    """What a process that was killed while it wrote has left."""
    for draft in path.parent.glob(f".{glob.escape(path.name)}.*.draft"):
        draft.unlink(missing_ok=True)


def read(source: str | io.BytesIO, device: torch.device | None, trust: bool) -> Any:
    """With no `device`, a tensor goes where it was saved from, or to the CPU if that is not here."""
    name = source if isinstance(source, str) else "The stored model"

    def place(storage: torch.UntypedStorage, saved_on: str) -> Any:
        target = device or if_present(saved_on)
        return (
            storage if target == selection.CPU else torch.serialization.default_restore_location(storage, str(target))
        )

    try:
        if isinstance(source, str) and is_safetensors(source):
            # Copied, since the loader maps the file, which may be written again.
            return {k: v.to(device, copy=True) for k, v in _safetensors().load_file(source).items()}
        if isinstance(source, str):
            _check_sums(source)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected pickle protocol")
            return torch.load(source, place, weights_only=not trust)  # type: ignore[arg-type]
    except Exception as error:
        if isinstance(error, ImportError | RetorchError) or is_out_of_memory(error):
            raise
        if wanted := re.search(r"GLOBAL (\S+)|(TorchScript)", str(error)):
            raise needs_trust(name, wanted[1] or wanted[2]) from None
        hint = "It may be cut short, or be another kind of file. An .rds file is for `readRDS()`."
        message = f"{name} is not a whole {'safetensors' if is_safetensors(name) else 'PyTorch'} file."
        raise RetorchError("file", message, hint, python_message=essence(str(error))) from None


def _check_sums(path: str) -> None:
    """torch.load() does not. A sum of 0 was not computed."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if all(entry.CRC or not entry.file_size for entry in archive.infolist()) and archive.testzip():
                raise RetorchError("file", f"{path} is damaged: its checksum is wrong.", "Copy or download it again.")


def if_present(device: str) -> torch.device:
    try:
        return selection.resolve(device)
    except RetorchError:
        return selection.CPU


def needs_trust(name: str, what: str) -> RetorchError:
    hint = "If you trust where it came from, pass `trust = TRUE`."
    return RetorchError("file", f"{name} holds pickled Python ({what}), and loading that can run any code.", hint)


def as_safetensors(content: object) -> dict[str, torch.Tensor]:
    content = {"tensor": content} if isinstance(content, torch.Tensor) else content
    if not isinstance(content, Mapping) or not all(isinstance(each, torch.Tensor) for each in content.values()):
        message = "A .safetensors file holds only a tensor, a module's weights, or a flat named list of tensors."
        raise RetorchError("argument", message, "Use a .pt file.")
    # Copies, since it refuses tensors that share memory, as tied weights do.
    return {
        str(name): each.detach().to(selection.CPU, copy=True, memory_format=torch.contiguous_format)
        for name, each in content.items()
    }


def _safetensors() -> Any:
    importlib.import_module("safetensors")
    return importlib.import_module("safetensors.torch")
