"""pt_save() and pt_load(): what is stored for each kind of object, and how it gets into one."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from retorch import notices
from retorch.bridge.calls.callbacks import wrap_own
from retorch.bridge.wire import containers, packets, results
from retorch.bridge.wire.tags import Reply
from retorch.classes.methods import r_methods_barred
from retorch.compat import tree_leaves
from retorch.conditions import RetorchError
from retorch.devices import selection
from retorch.entry_points import entry_point
from retorch.rvalues import RFunction, RNamedList, ROther, RValue, RVector, describe
from retorch.storage import architecture, files, long_lists, placing, provenance, safetensors_files
from retorch.storage.state_dicts import checked, fill
from retorch.tensors import readings, to_r
from retorch.tensors.creation import place_of

_DEEPEST = 64
_LARGEST_LOSS = 10**7
_SCALARS = (type(None), bool, int, float, complex, str)


@entry_point()
def save(value: object, path: str, flatten: RFunction) -> None:
    lists = long_lists.Lists()
    content = _stored(value, wrap_own(flatten), lists, copies_views=not safetensors_files.is_named(path))
    files.write(content, path, **lists.options)


@entry_point()
def model_to_bytes(model: torch.nn.Module, flatten: RFunction, only_observes: RFunction | None) -> list[Any]:
    """What a fit carries for saveRDS(), why only the weights are in it, if so, and where they were."""
    writer = architecture.Writer(wrap_own(flatten), wrap_own(only_observes) if only_observes else None)
    content = _stored_model(model, writer)
    buffer = io.BytesIO()
    torch.save(files.with_format("fit", content), buffer)
    return [bytearray(buffer.getbuffer()), content["problem"], selection.label(place_of(model).device or selection.CPU)]


@entry_point()
def model_from_bytes(raw: RVector, device: str, unflatten: RFunction) -> Any:
    """It came in an R object, which has to be trusted anyway."""
    target = placing.if_present(device)
    content = files.read(io.BytesIO(raw.values.tobytes()), target, trust=False)
    files.format_of(content, "The fit")
    return _model(content, architecture.Reader(wrap_own(unflatten), target, True, "The fit"))


@entry_point()
def is_same(model: object, other: object) -> bool:
    return model is other


@entry_point()
def loss_to_bytes(loss: object, model: torch.nn.Module, flatten: RFunction) -> bytearray | None:
    """What a fit keeps to be trained further. None for a loss that is large, or that uses the model's own weights."""
    buffer = io.BytesIO()
    try:
        whole = architecture.Writer(wrap_own(flatten)).write(RValue(loss.value) if type(loss) is ROther else loss)
    except Exception:
        return None
    tensors = [each for each in tree_leaves(whole) if isinstance(each, torch.Tensor)]
    is_apart = set(map(id, tensors)).isdisjoint(map(id, model.parameters()))
    if not is_apart or sum(each.nbytes for each in tensors) > _LARGEST_LOSS:
        return None
    torch.save(files.with_format("fit", {"model": whole}), buffer)
    return bytearray(buffer.getbuffer())


@entry_point()
def load(path: str, into: object, device: object, trust: bool, unflatten: RFunction) -> Any:
    target = None if device is None else selection.resolve(device)
    # What fills a module or a tensor takes its dtype first.
    source = selection.CPU if isinstance(into, torch.nn.Module | torch.Tensor) else target
    try:
        content = files.read(path, source, trust)
    except RetorchError as error:
        # Pickled code must not run twice.
        if error.kind != "unsupported_dtype" or device != "auto" or trust:
            raise
        notices.say_once(f"{path} is loaded to the CPU, since {target} lacks the dtype of its tensors.")
        content = files.read(path, target := selection.CPU, trust)
    if safetensors_files.is_named(path) and list(content) == ["tensor"] and not isinstance(into, torch.nn.Module):
        content = content["tensor"]
    try:
        loader = _Loader(path, target, trust, wrap_own(unflatten))
        loaded = loader.load(content, into)
        for change in loader.changes:
            change()
        return loaded
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise RetorchError("file", f"{path} is damaged.", python_message=repr(error)) from error


def _stored(
    value: Any, flatten: architecture.Flatten, lists: long_lists.Lists, copies_views: bool, depth: int = 0
) -> Any:
    """Modules and optimizers become their state dicts, as Python expects them."""
    if depth > _DEEPEST:
        raise RetorchError("argument", f"Lists may be nested at most {_DEEPEST} deep.")

    def each(items: Any) -> list[Any]:
        return [_stored(item, flatten, lists, copies_views, depth + 1) for item in items]

    if isinstance(value, packets.Held):
        value = value.value
    if isinstance(value, RNamedList) and value.names == ["retorch_format", "texts", "places"]:
        return lists.of(value.values[2].values, value.values[1].value)
    if isinstance(value, RNamedList) and value.names[:1] == ["retorch_format"]:
        name, text, objects, *model = value.values
        content = {"r": text, "objects": architecture.Writer(flatten).write(tuple(packets.unhold(objects)))}
        return files.with_format(
            name, content | (_stored_model(model[0], architecture.Writer(flatten)) if model else {})
        )
    if isinstance(value, RNamedList):
        return containers.rebuild(value, each(value.values), "x")
    if isinstance(value, RVector | ROther):
        return lists.of(value.values) if isinstance(value, RVector) else value.value
    if type(value) in (list, tuple):
        # R would read a list of scalars back as a vector.
        is_flat = value and all(type(item) in _SCALARS for item in value)
        return tuple(value) if is_flat else each(value)
    if isinstance(value, torch.Tensor):
        to_r.refuse_na(value, "a file of PyTorch's", "Save `as.array(x)`, which keeps it.")
        # A view would bring all of its base along.
        is_view = copies_views and value.layout == torch.strided and value.untyped_storage().nbytes() > value.nbytes
        return readings.copied(value.detach().clone().requires_grad_(value.requires_grad), value) if is_view else value
    if hasattr(value, "state_dict") and not isinstance(value, type):
        return provenance.state_dict(value) if isinstance(value, torch.nn.Module) else value.state_dict()
    if isinstance(value, Mapping):
        return dict(zip(value, each(value.values()), strict=True))
    if isinstance(value, np.ndarray):
        return torch.tensor(value, device=selection.CPU)
    if isinstance(value, (*_SCALARS, torch.dtype, torch.device, torch.Size)):
        return value
    hint = "`torch$save()` pickles any Python object, for `pt_load(trust = TRUE)`."
    raise RetorchError("argument", f"Cannot save {describe(value)} so that it loads safely.", hint)


def _stored_model(model: torch.nn.Module, writer: architecture.Writer) -> dict[str, Any]:
    try:
        whole, problem = writer.write(model), ""
    except Exception as error:
        # Pickle names the wrapper of an R function that it has met inside an object.
        is_r = "r_function" in str(error)
        whole = None
        problem = "one of its Python objects holds an R function" if is_r else re.split(r"\.(?:\s|$)|\n", str(error))[0]
    # The two share their tensors, which are written once.
    return {"weights": model.state_dict(), "model": whole, "problem": problem}


def _model(content: dict[str, Any], reader: architecture.Reader) -> Any:
    if content["model"] is None:
        message = f"Only the weights of this fit were kept, since {content['problem']}."
        raise RetorchError("stale", message, "Build the model again, and use `pt_load(path, into = model)`.")
    return reader.read(content["model"])


class _Loader:
    def __init__(self, path: str, device: torch.device | None, trust: bool, unflatten: architecture.Unflatten) -> None:
        self._path, self._device, self._trust, self._unflatten = path, device, trust, unflatten
        self.changes: list[Callable[[], object]] = []

    def load(self, content: Any, into: Any, depth: int = 0) -> Any:
        if depth > _DEEPEST:
            raise RetorchError("file", f"{self._path} is nested more than {_DEEPEST} deep.")
        own_format = files.format_of(content, self._path)
        if own_format in ("fit", "r_value"):
            return self._r_value(content, into, own_format)
        if own_format == "checkpoint" and not isinstance(into, RNamedList | None):
            content = content["optimizer" if isinstance(into, torch.optim.Optimizer) else "weights"]
        if into is not None and not isinstance(into, RNamedList | list):
            self.changes.append(checked(into, content, self._path))
            if self._device and isinstance(into, torch.nn.Module):
                self.changes.append(placing.on(self._device)(lambda: into.to(self._device)))
            return into
        targets: dict[Any, Any] = (
            dict(zip(into.names, into.values, strict=True))
            if isinstance(into, RNamedList)
            else dict(enumerate(into or ()))
        )
        keys = content if isinstance(content, dict) else range(len(content)) if type(content) in (list, tuple) else ()
        if absent := [key for key in targets if key not in keys]:
            raise RetorchError("file", f"{self._path} has no part `{absent[0]}` for `into`.")
        if not keys or isinstance(content, torch.Size):
            return content
        loaded = {key: self.load(content[key], targets.get(key), depth + 1) for key in keys}
        if not isinstance(content, dict):
            items = type(content)(loaded.values())
            # Written here, so that a list around it need not remember that it was a tuple.
            return results.Packet(results.write(items)) if type(items) is tuple else items
        # In place, since a state dict has attributes.
        content.update(loaded)
        return content

    def _r_value(self, content: dict[str, Any], into: object, own_format: str) -> Any:
        reader = architecture.Reader(self._unflatten, self._device, self._trust, self._path)
        if into is not None and own_format == "fit":
            content["model"] = fill(into, content["weights"], self._path)
        with r_methods_barred():
            if into is None and own_format == "fit":
                content["model"] = _model(content, reader)
            objects = architecture.Reader(self._unflatten, self._device, self._trust, self._path).read(
                content["objects"]
            )
        # A module's fields are of the kind r_value too.
        made = self._unflatten(
            "fit" if own_format == "fit" else "whole_value", content["r"], (*objects, content.get("model"))
        )
        return results.Packet((Reply.R_VALUE, made.value))
