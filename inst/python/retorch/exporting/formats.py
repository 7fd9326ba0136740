"""The two kinds of file: how each is made from a traced program, how it is run, and its LIMITS for when that fails."""

from __future__ import annotations

import importlib.util
import io
import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from retorch import compat, installing
from retorch.conditions import RetorchError

Runner = Callable[[Sequence[Tensor]], Sequence[Tensor]]


class Onnx:
    PACKAGES = ("onnx", "onnxscript", "onnxruntime")
    LIMITS = "ONNX lacks some of PyTorch's operations, above all in float64, and holds at most 2 GB. `.pt2` takes more."

    def __init__(self) -> None:
        missing = [name for name in self.PACKAGES if importlib.util.find_spec(name) is None]
        if missing:
            message = f"Writing and checking an ONNX file needs Python packages that are missing: {', '.join(missing)}."
            raise RetorchError("setup", message, *map(installing.advice, missing), "A `.pt2` file needs only PyTorch.")

    def write(self, program: Any, inputs: list[str], outputs: list[str], metadata: dict[str, Any]) -> bytes:
        _with_float_numbers(program.graph)
        _without_baddbmm(program.graph)
        program.graph_module.recompile()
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


def _with_float_numbers(graph: Any) -> None:
    """Whole numbers beside floats become floats. PyTorch's converter fails on clamp(0, 0.5), and in 2.6 on x / 3."""
    for node in graph.nodes:
        first = node.args[0].meta.get("val") if node.args and isinstance(node.args[0], fx.Node) else None
        is_elementwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        if is_elementwise and isinstance(first, Tensor) and first.is_floating_point():
            kinds = [str(each.type) for each in compat.schema_of(node.target).arguments]
            node.args = tuple(
                float(each) if type(each) is int and "int" not in kind else each
                for each, kind in zip(node.args, kinds, strict=False)
            )


def _without_baddbmm(graph: Any) -> None:
    """The converter of PyTorch 2.6 fails on it when the number of rows is free. ONNX has no such operator anyway."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.baddbmm.default):
        if not node.kwargs:
            with graph.inserting_before(node):
                product = graph.call_function(torch.ops.aten.bmm.default, node.args[1:])
            product.meta = dict(node.meta)
            node.target, node.args = torch.ops.aten.add.Tensor, (product, node.args[0])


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
    LIMITS = "An `.onnx` file is written in another way, which may work."

    def write(self, program: Any, inputs: list[str], outputs: list[str], metadata: dict[str, Any]) -> bytes:
        for module in program.graph_module.modules():
            for node in module.graph.nodes if isinstance(module, fx.GraphModule) else ():
                # It has the paths of the computer that wrote the file.
                node.meta.pop("stack_trace", None)
        buffer = io.BytesIO()
        torch.export.save(program, buffer, extra_files={"retorch.json": json.dumps(metadata)})
        return buffer.getvalue()

    def read(self, content: bytes) -> Runner:
        module = torch.export.load(io.BytesIO(content)).module()

        def run(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
            result = module(*inputs)
            return [result] if isinstance(result, Tensor) else list(result)

        return run


def of_path(path: str) -> Onnx | Pt2:
    return Onnx() if path.lower().endswith(".onnx") else Pt2()
