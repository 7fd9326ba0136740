"""Reads and writes PyTorch and safetensors files: whole or not at all, and running nothing."""

from __future__ import annotations

import io
import re
import warnings
import zipfile
from typing import Any

import torch

from retorch import compat
from retorch.conditions import RetorchError
from retorch.errors.classify import essence
from retorch.memory.retry import is_out_of_memory
from retorch.storage import drafts, placing, provenance, safetensors_files

# The newest version of each of retorch's own formats. Every older one must still be read.
VERSIONS = {"fit": 3, "checkpoint": 3, "r_value": 2, "bundle": 1}
_MARK = "retorch_format"
_AGAIN = "Copy or download it again."
# The flag of a folder in a zip file. PyTorch reads nothing of such an entry, and gives whatever was in memory.
_FOLDER = 0x10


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


def write(content: Any, path: str, **options: Any) -> None:
    """`options` are those of torch.save()."""
    tensors = safetensors_files.checked(content) if safetensors_files.is_named(path) else None
    with drafts.replacing(path) as file:
        if tensors is None:
            torch.save(content, file, **options)
        else:
            safetensors_files.write(tensors, file, provenance.in_metadata(content))


def read(source: str | io.BytesIO, device: torch.device | None, trust: bool) -> Any:
    """With no `device`, a tensor goes where it was saved from, or to the CPU if that is not here."""
    name = source if isinstance(source, str) else "The stored model"
    try:
        if isinstance(source, str):
            _check_readable(source)
            if safetensors_files.is_named(source):
                return safetensors_files.read(source, device)
            if not trust:
                compat.notice_unsafe_loader()
        _check_sums(source, name)
        with warnings.catch_warnings(), placing.map_location(device) as place:
            warnings.filterwarnings("ignore", "Detected pickle protocol")
            return torch.load(source, place, weights_only=not trust)
    except Exception as error:
        if isinstance(error, ImportError | RetorchError) or is_out_of_memory(error):
            raise
        if wanted := re.search(r"GLOBAL (\S+)|(TorchScript)", str(error)):
            raise needs_trust(name, wanted[1] or wanted[2]) from None
        hint = "It may be cut short, or be another kind of file. An .rds file is for `readRDS()`."
        if not isinstance(source, str):
            raise RetorchError("file", f"{name} is damaged.", _AGAIN, python_message=essence(str(error))) from None
        message = f"{name} is not a whole {'safetensors' if safetensors_files.is_named(name) else 'PyTorch'} file."
        raise RetorchError("file", message, hint, python_message=essence(str(error))) from None


def _check_readable(path: str) -> None:
    try:
        with open(path, "rb") as file:
            file.read(1)
    except OSError as error:
        message = f"{path} is unreadable: {str(error.strerror).lower().rstrip('.')}."
        raise RetorchError("file", message, "Check its permissions, and that no other program holds it.") from None


def _check_sums(source: str | io.BytesIO, name: str) -> None:
    """torch.load() does not. A sum of 0 was not computed."""
    if zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as archive:
            entries = [entry for entry in archive.infolist() if entry.file_size]
            is_misread = any(entry.external_attr & _FOLDER for entry in entries)
            if is_misread or (all(entry.CRC for entry in entries) and archive.testzip()):
                raise RetorchError("file", f"{name} is damaged: its checksum is wrong.", _AGAIN)
    if not isinstance(source, str):
        source.seek(0)


def needs_trust(name: str, what: str) -> RetorchError:
    hint = "If you trust where it came from, pass `trust = TRUE`."
    return RetorchError("file", f"{name} holds pickled Python ({what}), and loading that can run any code.", hint)
