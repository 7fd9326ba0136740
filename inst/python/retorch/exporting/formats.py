"""The two kinds of file: how each is made from a traced program, and how it is run."""

from __future__ import annotations

import importlib.util
import io
import json
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from retorch import installing
from retorch.conditions import RetorchError

Runner = Callable[[Sequence[Tensor]], Sequence[Tensor]]


class Format(Protocol):
    def write(self, program: Any, inputs: list[str], outputs: list[str], metadata: dict[str, Any]) -> bytes: ...

    def read(self, content: bytes) -> Runner: ...


class Onnx:
    PACKAGES = ("onnx", "onnxscript", "onnxruntime")

    def __init__(self) -> None:
        missing = [name for name in self.PACKAGES if importlib.util.find_spec(name) is None]
        if missing:
            message = f"Writing and checking an ONNX file needs Python packages that are missing: {', '.join(missing)}."
            raise RetorchError("setup", message, *map(installing.advice, missing), "A `.pt2` file needs only PyTorch.")

    def write(self, program: Any, inputs: list[str], outputs: list[str], metadata: dict[str, Any]) -> bytes:
        _with_float_bounds(program)
        converted: Any = torch.onnx.export(program, dynamo=True, verbose=False, input_names=inputs)
        model = converted.model_proto
        _rename_outputs(model.graph, outputs)
        for value in [*model.graph.input, *model.graph.output]:
            value.type.tensor_type.shape.dim[0].dim_param = "rows"
        for node in model.graph.node:
            # These are tracebacks, with the paths of the computer that wrote the file.
            del node.metadata_props[:]
        model.metadata_props.add(key="retorch", value=json.dumps(metadata))
        return bytes(model.SerializeToString())

    def read(self, content: bytes) -> Runner:
        runtime = importlib.import_module("onnxruntime")
        options = runtime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        session = runtime.InferenceSession(content, options, providers=["CPUExecutionProvider"])

        def run(inputs: Sequence[Tensor]) -> list[Tensor]:
            feed = {slot.name: part.numpy() for slot, part in zip(session.get_inputs(), inputs, strict=True)}
            return [torch.from_numpy(each) for each in session.run(None, feed)]

        return run


def _with_float_bounds(program: Any) -> None:
    """PyTorch's converter fails on clamp(0, 0.5), whose bounds are of two types."""
    for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten.clamp.default):
        if node.meta["val"].is_floating_point():
            node.args = tuple(float(each) if type(each) is int else each for each in node.args)
    program.graph_module.recompile()


def _rename_outputs(graph: Any, names: list[str]) -> None:
    """An outcome may be named like a value inside the graph, such as `x` or `sum`. That one gives way."""
    new = {name: f"{name} (inner)" for name in names}
    new |= {value.name: name for value, name in zip(graph.output, names, strict=True)}
    for value in [*graph.input, *graph.output, *graph.initializer, *graph.value_info]:
        value.name = new.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [new.get(name, name) for name in node.input]
        node.output[:] = [new.get(name, name) for name in node.output]


class Pt2:
    def write(self, program: Any, inputs: list[str], outputs: list[str], metadata: dict[str, Any]) -> bytes:
        buffer = io.BytesIO()
        torch.export.save(program, buffer, extra_files={"retorch.json": json.dumps(metadata)})
        return buffer.getvalue()

    def read(self, content: bytes) -> Runner:
        module = torch.export.load(io.BytesIO(content)).module()

        def run(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
            result = module(*inputs)
            return [result] if isinstance(result, Tensor) else list(result)

        return run


def of_path(path: str) -> Format:
    return Onnx() if path.lower().endswith(".onnx") else Pt2()
