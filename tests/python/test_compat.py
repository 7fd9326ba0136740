"""PyTorch's private parts: each is there, is named in one module, and costs only its feature when it is gone."""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from retorch import compat, notices
from retorch.conditions import RetorchError
from retorch.doctor.children import HELPER

ONLY_IN_GPU_BUILDS = {"torch._C._cuda_getArchFlags", "torch._C._cudnn.getCompileVersion"}
ADD = torch.ops.aten.add
SPARSE = torch.eye(2).to_sparse()
POOL = nn.functional.max_pool1d


def raised(call):
    try:
        call()
    except Exception as error:
        return error


def within_vmap(question):
    answers = []
    torch.vmap(lambda x: (answers.append(question(x)), x)[1])(torch.ones(2))
    return answers[0]


def within(context, question):
    with context:
        return question()


def backend_failure():
    return torch._dynamo.exc.BackendCompilerFailed.__new__(torch._dynamo.exc.BackendCompilerFailed)


def engines_wrapped():
    engines = []
    compat.wrap_autograd_engine(lambda engine: engines.append(engine) or engine)
    return [hasattr(each, "run_backward") for each in engines]


# For each name, a question, its answer, and its answer when the name is gone.
OPTIONAL = {
    "torch._C.TensorBase": (lambda: compat.is_native_method("exp"), True, False),
    **{
        name: (lambda: compat.calls_forward_alone(nn.ReLU()), True, False)
        for name in compat.FEATURES
        if name.endswith("_hooks")
    },
    **{
        name: (lambda: compat.has_step_hooks(torch.optim.SGD([torch.ones(1)])), False, True)
        for name in compat.FEATURES
        if "_global_optimizer" in name
    },
    "torch._C._autograd._profiler_enabled": (
        lambda: within(torch.autograd.profiler.profile(), compat.is_profiling),
        True,
        False,
    ),
    "torch._C._cuda_getArchFlags": (lambda: bool(compat.cuda_architectures()), True, False),
    "torch._C._cudnn.getCompileVersion": (lambda: compat.cudnn_version().count("."), 2, 0),
    "torch._C._dispatch_has_kernel": (lambda: bool(compat.operator_schemas("add")), True, False),
    "torch._C._dynamo.eval_frame.set_eval_frame": (lambda: inspect.isbuiltin(compat.frame_hook_setter()), True, False),
    "torch._C._functorch.is_functorch_wrapped_tensor": (lambda: within_vmap(compat.is_transformed), True, False),
    "torch._C._get_privateuse1_backend_name": (compat.plugin_name, "privateuseone", ""),
    "torch._C._jit_get_schemas_for_operator": (lambda: bool(compat.operator_schemas("add")), True, False),
    "torch._C._len_torch_dispatch_stack": (compat.may_have_dispatch_mode, False, True),
    "torch._C._len_torch_function_stack": (compat.may_have_function_mode, False, True),
    "torch._dynamo.exc.BackendCompilerFailed": (lambda: compat.is_backend_failure(backend_failure()), True, False),
    "torch._foreach_add_": (lambda: callable(compat.foreach_add()), True, False),
    "torch._jit_internal.boolean_dispatched": (lambda: compat.without_boolean_dispatch(POOL) is POOL, False, True),
    "torch._ops.OpOverload": (lambda: bool(compat.schemas_of(ADD.Tensor)), True, False),
    "torch._ops.OpOverloadPacket": (lambda: bool(compat.schemas_of(ADD)), True, False),
    "torch._tensor_classes": (lambda: compat.is_legacy_constructor(torch.FloatTensor), True, False),
    "torch.autograd.Variable._execution_engine": (engines_wrapped, [True], []),
    "torch.distributions.Distribution._validate_args": (compat.validates_distributions, True, True),
    "torch.mps._get_default_mps_generator": (
        lambda: callable(compat.optional("torch.mps._get_default_mps_generator", None)),
        True,
        False,
    ),
    "torch.nn.modules.batchnorm._BatchNorm": (lambda: compat.is_batch_norm(nn.BatchNorm1d(1)), True, False),
    "torch.nn.modules.loss._Loss": (lambda: compat.is_loss(nn.MSELoss()), True, False),
    "torch.Tensor._values": (lambda: compat.sparse_values(SPARSE) is None, False, True),
}


def hide(name, monkeypatch):
    find = compat.find
    monkeypatch.setattr(compat, "find", lambda wanted: None if wanted == name else find(wanted))


@pytest.mark.parametrize("name", OPTIONAL)
def test_an_optional_part_works_and_is_missed_aloud(name, monkeypatch):
    question, answer, otherwise = OPTIONAL[name]
    if name not in ONLY_IN_GPU_BUILDS or torch.version.cuda:
        assert (question(), notices.pending) == (answer, [])
    hide(name, monkeypatch)
    if name.endswith("_validate_args"):
        monkeypatch.delattr(torch.distributions.Distribution, "_validate_args")
    assert (question(), question()) == (otherwise, otherwise)
    (said,) = notices.take()
    assert f"`{name}`" in said


@pytest.mark.parametrize("name", sorted(compat.FEATURES.keys() - OPTIONAL.keys()))
def test_a_required_part_is_there_and_its_absence_is_an_error_only_when_it_is_used(name, monkeypatch):
    assert callable(compat.find(name))
    hide(name, monkeypatch)
    stand_in = compat.required(name)
    for use in (stand_in, type("Heir", (stand_in,), {})):
        with pytest.raises(RetorchError, match=re.escape(compat.FEATURES[name])):
            use()


def test_private_fields_hold_what_is_read_from_them():
    layer = nn.BatchNorm1d(1)
    optimizer = torch.optim.SGD(layer.parameters())
    asked = [
        (compat.forward_hooks, layer, layer.register_forward_pre_hook),
        (compat.forward_hooks, layer, layer.register_forward_hook),
        (compat.backward_hooks, layer, layer.register_full_backward_pre_hook),
        (compat.backward_hooks, layer, layer.register_full_backward_hook),
        (compat.gradient_hooks, layer.weight, layer.weight.register_hook),
        (compat.gradient_hooks, layer.weight, layer.weight.register_post_accumulate_grad_hook),
        (compat.has_step_hooks, optimizer, optimizer.register_step_pre_hook),
        (compat.has_step_hooks, optimizer, optimizer.register_step_post_hook),
    ]
    for question, owner, register in asked:
        assert not question(owner)
        with register(print):
            assert question(owner)
        assert raised(lambda question=question: question(object())).kind == "setup"
    assert [len(each) for each in compat.members_of(layer)] == [2, 3, 0]
    assert compat.schema_of(ADD.Tensor).name == "aten::add"
    assert "" in compat.metadata_of(layer.state_dict())


def test_a_tensor_tells_of_writes_and_views():
    tensor = torch.zeros(2)
    assert compat.version_of(tensor) < compat.version_of(tensor.add_(1))
    assert (compat.is_view(tensor), compat.is_view(tensor[:, None])) == (False, True)


@pytest.mark.filterwarnings("error")
def test_a_scheduler_takes_an_optimizer_for_stepped():
    optimizer = torch.optim.SGD([nn.Parameter(torch.ones(1))], lr=1)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    compat.mark_as_stepped(optimizer)
    scheduler.step()
    assert scheduler.get_last_lr() == [0.5]


def test_no_grad_is_seen_under_the_expected_name():
    names = []

    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            names.append(func.__name__)
            return func(*args, **(kwargs or {}))

    with Mode(), torch.no_grad():
        assert any(map(compat.is_grad_mode_switch, names))


def test_with_all_of_them_gone_retorch_starts_and_computes():
    code = f"""
import collections, importlib, pkgutil, sys, torch
sys.path.insert(0, {HELPER!r})
def gone(name): raise ImportError(name)
pkgutil.resolve_name = gone
import retorch
for module in pkgutil.walk_packages(retorch.__path__, "retorch."): importlib.import_module(module.name)
from retorch.bridge.calls import dispatch
call = dispatch.start("", collections.defaultdict(lambda: bool))
tag, result, said = call[[torch.ones(3), "add", [2.0], None]]
print(tag, result.tolist(), "goes on without" in said[0])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.strip() == "noticed [3.0, 3.0, 3.0] True", done.stderr


def test_no_other_module_names_a_private_part():
    pythons_own = {"_asdict", "_replace", "_fields", "_make", "_exit", "_getframe", "_Pickler"}
    found = []
    for path in Path(HELPER, "retorch").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8")))) if path.name != "compat.py" else []
        attributes = [each for each in nodes if isinstance(each, ast.Attribute)]
        own = {each.attr for each in attributes if ast.unparse(each.value) in ("self", "cls")} | pythons_own
        names = [each.attr for each in attributes if each.attr not in own]
        imports = [ast.unparse(each) for each in nodes if isinstance(each, ast.Import | ast.ImportFrom)]
        names += [word for line in imports if " torch" in line for word in re.findall(r"\w+", line)]
        found += [(path.name, name) for name in names if re.fullmatch(r"_(?!r_)[a-zA-Z]\w*|experimental", name)]
    assert found == []
