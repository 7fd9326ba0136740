"""Every private or experimental part of PyTorch that retorch uses. No other module names one.

Any release may drop one. Then only the feature that needs it is lost: with a notice where retorch can do without, and
else with an error when that feature is used.
"""

from __future__ import annotations

import contextlib
import pkgutil
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn

import torch

from retorch import notices
from retorch.conditions import RetorchError

CURE = 'Update retorch, or install a PyTorch that it knows, with `pt_install(version = "2.16")`.'
_CONTAINERS = "training, compiling and saving fits"
_COMPILING = "compiling"
_NUMBERS = "reading whole numbers as ints for PyTorch's operators (write them as `2L`)"
_FREE_SIZES = "exporting lifted code with sizes that vary"
_SHARED_COPIES = "trying a large model without a copy of its weights"
_IN_R = "Dynamo cannot read R code. Pass `strict = FALSE` to an export, and leave out `fullgraph` around Python's code."
# The doctor imports this module with a torch that may be broken.
_EXPLAINS_BREAKS = getattr(torch, "__version__", "") >= "2.8"
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_GLOBAL_HOOKS = tuple(f"torch.nn.modules.module._global{name}" for name in _HOOKS)
_STEP_HOOKS = ("_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")
_GLOBAL_STEP_HOOKS = tuple(f"torch.optim.optimizer:_global_optimizer_{when}_hooks" for when in ("pre", "post"))
_UNKNOWN = (True,) * len(_HOOKS)

# Where torch.load() makes a tensor of a storage that is placed. Only there does a device learn the dtype.
REBUILDS_TENSORS = "torch._utils"
# Notes that an optimizer makes for the sake of warnings.
OPTIMIZER_NOTES = ("_warned_capturable_if_run_uncaptured",)

# The feature that depends on each name.
FEATURES = {
    "torch._C.TensorBase": "the quicker way to call tensor methods",
    "torch._C.DisableTorchFunction": "`torch$jit$trace()`",
    "torch._C._DisableFuncTorch": "reading values inside `torch$func` transforms",
    "torch._C._autograd._profiler_enabled": "the check that profiles are not nested",
    "torch._C._cuda_getArchFlags": "the doctor's list of the cards that a build suits",
    "torch._C._cudnn.getCompileVersion": "the doctor's version of cuDNN",
    "torch._C._current_autograd_node": "keeping NaN out of the gradient of `ifelse()`",
    "torch._C._dispatch_has_kernel": _NUMBERS,
    "torch._C._dynamo.eval_frame.set_eval_frame": "`torch$compile()` of R code as one graph",
    "torch._C._functorch.get_unwrapped": "`solve()`, `sort()` and their kin inside `torch$func` transforms",
    "torch._C._functorch.is_functorch_wrapped_tensor": "printing and checking tensors inside `torch$func` transforms",
    "torch._C._get_privateuse1_backend_name": "finding devices that other libraries add",
    "torch._C._data_address": _SHARED_COPIES,
    "torch._C._is_cow_tensor": _SHARED_COPIES,
    "torch._lazy_clone": _SHARED_COPIES,
    "torch._C._jit_get_schemas_for_operator": _NUMBERS,
    "torch._C._len_torch_dispatch_stack": "the quicker search for NaN on the CPU",
    "torch._C._len_torch_function_stack": "the quicker check of the default device",
    "torch._dynamo.compiled_autograd._enable": "gradients in a forked child on a machine that has a GPU",
    "torch._dynamo.exc.BackendCompilerFailed": "the advice when a compiler backend fails",
    "torch._foreach_add_": "the quicker step of plain SGD in a compiled fit",
    "torch._jit_internal.boolean_dispatched": "reading whole numbers as ints for max pooling (write them as `2L`)",
    "torch._ops.OpOverload": "reading whole numbers as ints under `torch$ops` (write them as `2L`)",
    "torch._ops.OpOverloadPacket": "reading whole numbers as ints under `torch$ops` (write them as `2L`)",
    "torch._tensor_classes": "converting the arguments of `torch$FloatTensor()` and its kin",
    "torch.autograd.Variable._execution_engine": "gradients in a forked child on a machine that has a GPU",
    "torch.autograd.forward_ad._set_fwd_grad_enabled": "forward derivatives of lifted code",
    "torch.distributions.Distribution._validate_args": "restoring the checks of distributions after compiling",
    "torch.fx.experimental.proxy_tensor.disable_proxy_modes_tracing": _FREE_SIZES,
    "torch.mps._get_default_mps_generator": "keeping the random numbers of MPS in a checkpoint",
    "torch.nn.modules.batchnorm._BatchNorm": "sparing batch normalisation a batch of one row",
    "torch.nn.modules.loss._Loss": "matching a loss module's class weights by name",
    **dict.fromkeys(_GLOBAL_HOOKS, "the quicker call of modules that are written in R"),
    **dict.fromkeys(_GLOBAL_STEP_HOOKS, "the quicker step of SGD and Adam in compiled code"),
    "torch.Tensor._values": "counting the memory of sparse tensors",
    "torch.utils._python_dispatch.TorchDispatchMode": _COMPILING,
    "torch.utils._python_dispatch._disable_current_modes": _FREE_SIZES,
    "torch.utils._pytree.tree_flatten": _CONTAINERS,
    "torch.utils._pytree.tree_leaves": _CONTAINERS,
    "torch.utils._pytree.tree_map": _CONTAINERS,
    "torch.utils._pytree.tree_map_only": _CONTAINERS,
    "torch.utils._pytree.tree_unflatten": _CONTAINERS,
}


@cache
def find(name: str) -> Any:
    """None if it is not there."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return None


def _loss_of(name: str, feature: str) -> str:
    return f"PyTorch {torch.__version__} has no `{name}`, which retorch needs for {feature}."


def optional(name: str, otherwise: Any) -> Any:
    """It is looked up where it is used, so that the notice comes to those who lose something."""
    if (found := find(name)) is not None:
        return found
    notices.say_once(f"{_loss_of(name, FEATURES[name])} It goes on without. {CURE}")
    return otherwise


def required(name: str) -> Any:
    """What stands in for a missing one can be imported and inherited from, but not called."""

    def refuse(*_: object, **__: object) -> NoReturn:
        raise RetorchError("setup", _loss_of(name, FEATURES[name]), CURE)

    return find(name) or type("Missing", (), {"__new__": refuse})


if TYPE_CHECKING:
    from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
    from torch.utils._pytree import tree_flatten as tree_flatten
    from torch.utils._pytree import tree_leaves as tree_leaves
    from torch.utils._pytree import tree_map as tree_map
    from torch.utils._pytree import tree_map_only as tree_map_only
    from torch.utils._pytree import tree_unflatten as tree_unflatten
else:
    TorchDispatchMode = required("torch.utils._python_dispatch.TorchDispatchMode")
    tree_flatten = required("torch.utils._pytree.tree_flatten")
    tree_leaves = required("torch.utils._pytree.tree_leaves")
    tree_map = required("torch.utils._pytree.tree_map")
    tree_map_only = required("torch.utils._pytree.tree_map_only")
    tree_unflatten = required("torch.utils._pytree.tree_unflatten")


class PlainDispatchMode(TorchDispatchMode):
    """For code that torch.compile() never sees. Any other mode imports Dynamo, which takes a second."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def operator_schemas(name: str) -> list[Any]:
    """Without TorchScript's own overloads, such as add.int, which it registers under the same names."""
    has_kernel = optional("torch._C._dispatch_has_kernel", lambda _: False)
    schemas = optional("torch._C._jit_get_schemas_for_operator", lambda _: [])(f"aten::{name}")
    return [each for each in schemas if has_kernel(f"{each.name}.{each.overload_name}".rstrip("."))]


def schemas_of(callee: Any) -> list[Any] | None:
    """For a callee from torch.ops, the schemas that it may be called by."""
    # For the functions of some versions of Cython, it is a descriptor.
    if not str(type(callee).__module__).startswith("torch."):
        return None
    if isinstance(callee, optional("torch._ops.OpOverloadPacket", ())):
        forms = [getattr(callee, form) for form in callee.overloads()]
    elif isinstance(callee, optional("torch._ops.OpOverload", ())):
        forms = [callee]
    else:
        return None
    return [schema_of(form) for form in forms]


def schema_of(operator: Any) -> Any:
    return _field(operator, "_schema", "reading the signatures of operators")


def is_native_method(name: str) -> bool:
    """Whether Tensor has it from C++, unchanged."""
    native = getattr(optional("torch._C.TensorBase", None), name, None)
    return native is not None and native is getattr(torch.Tensor, name, None)


def is_legacy_constructor(callee: object) -> bool:
    return callee is torch.Tensor or callee in optional("torch._tensor_classes", ())


def without_boolean_dispatch(function: Callable[..., Any]) -> Any:
    """Pooling functions hide their signature behind a choice between two."""
    choices = optional("torch._jit_internal.boolean_dispatched", {}).get(function)
    return choices["if_false"] if choices else function


def is_transformed(tensor: torch.Tensor) -> bool:
    """Whether it is inside vmap() or grad()."""
    return bool(optional("torch._C._functorch.is_functorch_wrapped_tensor", lambda _: False)(tensor))


def levels(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The tensor as each transform around it sees it, from the innermost."""
    return [tensor, *(levels(required("torch._C._functorch.get_unwrapped")(tensor)) if is_transformed(tensor) else ())]


def unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    """Inside vmap(), the values of the whole batch, which can be read."""
    return levels(tensor)[-1]


def version_of(tensor: torch.Tensor) -> int:
    """It rises with each write in place, except in inference mode."""
    return 0 if tensor.is_inference() else tensor._version


def copy_on_write(tensor: torch.Tensor) -> torch.Tensor | None:
    """A copy that takes no memory until either is written. None where the memory is not PyTorch's own to move."""
    if type(tensor) is not torch.Tensor or tensor.device.type not in ("cpu", "cuda"):
        return None
    if not tensor.untyped_storage().resizable() or (tensor.is_cpu and tensor.is_shared()):
        return None
    try:
        copy: torch.Tensor | None = optional("torch._lazy_clone", lambda _: None)(tensor)
    except RuntimeError:
        return None
    return copy


def is_copy_on_write(tensor: torch.Tensor) -> bool:
    return type(tensor) is torch.Tensor and bool(optional("torch._C._is_cow_tensor", lambda _: False)(tensor))


def shares_copy(tensor: torch.Tensor, copy: torch.Tensor) -> bool:
    """Whether neither has been written since copy_on_write(). Unlike data_ptr(), this does not count as a write."""
    address = optional("torch._C._data_address", id)
    return type(tensor) is torch.Tensor and bool(address(tensor) == address(copy))


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._base is not None


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def current_autograd_node() -> Any:
    """For a hook, which must not hold its own node."""
    return required("torch._C._current_autograd_node")()


def may_have_function_mode() -> bool:
    return bool(optional("torch._C._len_torch_function_stack", lambda: 1)())


def may_have_dispatch_mode() -> bool:
    return bool(optional("torch._C._len_torch_dispatch_stack", lambda: 1)())


def is_profiling() -> bool:
    return bool(optional("torch._C._autograd._profiler_enabled", bool)())


def plugin_name() -> str:
    name: str = optional("torch._C._get_privateuse1_backend_name", str)()
    return name


def cuda_architectures() -> list[str]:
    """Unlike get_arch_list(), this answers without a driver."""
    return str(optional("torch._C._cuda_getArchFlags", str)() or "").split()


def cudnn_version() -> str:
    """Unlike torch.backends.cudnn.version(), this does not load cuDNN."""
    with contextlib.suppress(RuntimeError):
        return ".".join(map(str, optional("torch._C._cudnn.getCompileVersion", tuple)()))
    return ""


def foreach_add() -> Any:
    return optional("torch._foreach_add_", None)


def mps_generator() -> Any:
    return optional("torch.mps._get_default_mps_generator", lambda: None)()


def is_in_bad_fork(backend: object) -> bool:
    """Whether a parent of this process has started that type of GPU."""
    return bool(getattr(backend, "_is_in_bad_fork", bool)())


def wrap_autograd_engine(wrapper: Callable[[Any], object]) -> None:
    if engine := optional("torch.autograd.Variable._execution_engine", None):
        torch.autograd.Variable._execution_engine = wrapper(engine)  # type: ignore[assignment]


def compiled_autograd(compiler: Callable[[Any], Any]) -> Any:
    return required("torch._dynamo.compiled_autograd._enable")(compiler)


def is_backend_failure(error: Exception) -> bool:
    return isinstance(error, optional("torch._dynamo.exc.BackendCompilerFailed", ()))


def is_batch_norm(module: object) -> bool:
    return isinstance(module, optional("torch.nn.modules.batchnorm._BatchNorm", ()))


def is_loss(module: object) -> bool:
    return isinstance(module, torch.nn.Module) and isinstance(module, optional("torch.nn.modules.loss._Loss", ()))


def sparse_values(tensor: torch.Tensor) -> torch.Tensor | None:
    """Unlike values(), this takes one that is not coalesced."""
    values: torch.Tensor | None = optional("torch.Tensor._values", lambda _: None)(tensor)
    return values


def validates_distributions() -> bool:
    name = "torch.distributions.Distribution._validate_args"
    # It changes, so what find() has kept will not do.
    now = getattr(torch.distributions.Distribution, "_validate_args", None)
    return bool(optional(name, True) if now is None else now)


def is_grad_mode_switch(name: str) -> bool:
    """Whether a function mode is seeing no_grad() begin or end, or the like for autograd's threads."""
    return name in ("_set_grad_enabled", "_set_multithreading_enabled")


def _field(owner: object, name: str, feature: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        raise RetorchError("setup", _loss_of(f"{type(owner).__name__}.{name}", feature), CURE) from None


def members_of(module: torch.nn.Module) -> list[dict[str, Any]]:
    """The module's own dicts of its parameters, buffers and children."""
    try:
        return [module._parameters, module._buffers, module._modules]
    except AttributeError:
        feature = "modules written in R, and compiling"
        return [_field(module, name, feature) for name in ("_parameters", "_buffers", "_modules")]


def dicts_of(module: torch.nn.Module) -> list[Any]:
    """Its fields, members and hooks. The first holds the others."""
    own = [*members_of(module), *(_field(module, name, _COMPILING) for name in _HOOKS)]
    return [vars(module), *(each for each in own if isinstance(each, dict))]


def replace_buffers(module: torch.nn.Module, **buffers: torch.Tensor) -> None:
    """For a shallow copy, which shares its dict of buffers with the original."""
    module._buffers = {**members_of(module)[1], **buffers}


def before_loading(cls: Any, hook: Callable[[Any, dict[str, Any], str], None]) -> None:
    """Each module of this class gets the state dict and its prefix. A public hook would be part of its saved state."""

    def load(module: Any, state: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        hook(module, state, prefix)
        super(cls, module)._load_from_state_dict(state, prefix, *args, **kwargs)

    cls._load_from_state_dict = load


def forward_hooks(module: torch.nn.Module) -> list[int]:
    return [*_field(module, "_forward_hooks", _COMPILING), *_field(module, "_forward_pre_hooks", _COMPILING)]


def backward_hooks(module: torch.nn.Module) -> list[int]:
    return [*_field(module, "_backward_hooks", _COMPILING), *_field(module, "_backward_pre_hooks", _COMPILING)]


def global_hooks() -> list[int]:
    """Those for all modules."""
    return [key for name in _GLOBAL_HOOKS for key in optional(name, ())]


def keeps_saved_tensors(node: Any) -> bool | None:
    """Whether a node of autograd still has what it saved for backward(), or None if it saved nothing."""
    try:
        saved = [getattr(node, name[4:]) for name in dir(node) if name.startswith("_raw_saved_")]
    except RuntimeError:
        return False
    return any(each is not None for each in saved) or None


def left_factor(node: Any) -> torch.Tensor:
    """Of a matrix product, from its node of autograd."""
    factor: torch.Tensor = _field(node, "_saved_self", "keeping NaN out of the gradient of `ifelse()`")
    return factor


def calls_forward_alone(module: torch.nn.Module) -> bool:
    """Whether calling it runs forward(), with no hook and no compiler in between."""
    own = vars(module)
    return (
        type(module).__call__ is torch.nn.Module.__call__
        and not any(map(own.get, _HOOKS, _UNKNOWN))
        and not any(map(optional, _GLOBAL_HOOKS, _UNKNOWN))
        and own.get("_compiled_call_impl") is None
    )


def gradient_hooks(tensor: torch.Tensor) -> tuple[Any, ...]:
    try:
        before, after = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    except AttributeError:
        names = ("_backward_hooks", "_post_accumulate_grad_hooks")
        before, after = (_field(tensor, name, "compiling and caching") for name in names)
    return (*(before or {}).values(), *(after or {}).values()) if before or after else ()


def has_step_hooks(optimizer: torch.optim.Optimizer) -> bool:
    own = [_field(optimizer, name, _COMPILING) for name in _STEP_HOOKS]
    return any(own) or any(map(optional, _GLOBAL_STEP_HOOKS, _UNKNOWN))


def mark_as_stepped(optimizer: torch.optim.Optimizer) -> None:
    """A scheduler warns if it has not seen the optimizer step."""
    vars(optimizer)["_opt_called"] = True


def metadata_of(state_dict: object) -> dict[str, Any] | None:
    """None for a plain dict."""
    return getattr(state_dict, "_metadata", None)


def set_metadata(state_dict: object, metadata: dict[str, Any]) -> None:
    vars(state_dict)["_metadata"] = metadata


def autocast_switches(context: torch.autocast) -> dict[str, bool]:
    return {name: _field(context, f"_{name}", "saving a method in autocast") for name in ("enabled", "cache_enabled")}


def is_step_of_scheduler(step: object) -> bool:
    """Whether a scheduler has put it in the place of an optimizer's own step()."""
    return hasattr(step, "_wrapped_by_lr_sched")


def mend_default_device() -> None:
    """In torch 2.6, get_default_device() fails on the None that set_default_device(None) leaves."""
    context = getattr(torch, "_GLOBAL_DEVICE_CONTEXT", None)
    if context is not None and getattr(context, "device_context", False) is None:
        del context.device_context


def mend_log_handler() -> None:
    """reticulate points every logger at its own stream in a Python chunk, and fails on those of torch 2.14."""
    handler = find("torch._logging._internal._StderrHandler")
    if handler and not hasattr(handler, "setStream"):
        # It follows sys.stderr by itself.
        handler.setStream = lambda self, stream: None


def notice_unsafe_loader() -> None:
    if torch.__version__ < "2.10.0a0":
        notices.say_once(
            f"PyTorch {torch.__version__} is not safe against a crafted .pt file, which can run code as it loads "
            "(CVE-2026-24747). Load only those that you trust, or use .safetensors files, or PyTorch 2.10 or newer."
        )


def outer_tangents() -> Any:
    """A context for a jvp() method. Without it, an enclosing jacfwd() takes what the method computes as constant."""
    return required("torch.autograd.forward_ad._set_fwd_grad_enabled")(True)


def frame_hook_setter() -> Callable[[Any], Any]:
    """A builtin that sets the hook by which Dynamo sees each Python call, or None, and gives the one before."""
    setter: Callable[[Any], Any] = optional("torch._C._dynamo.eval_frame.set_eval_frame", lambda _: None)
    return setter


def keep_from_dynamo(function: Any) -> None:
    """Dynamo skips its frame, but not those that it calls. Unlike torch.compiler.disable(), this imports nothing."""
    frames = find("torch._C._dynamo.eval_frame")
    if hasattr(frames, "set_code_exec_strategy"):
        strategy = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
        frames.set_code_exec_strategy(function.__code__, strategy)
    elif hasattr(frames, "skip_code"):
        frames.skip_code(function.__code__)


def without_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that autograd calls back, which it may do within compiled code."""

    def run(*args: Any) -> Any:
        hook = set_hook(None)
        try:
            return function(*args)
        finally:
            set_hook(hook)

    set_hook = find("torch._C._dynamo.eval_frame.set_eval_frame") or (lambda _: None)
    keep_from_dynamo(run)
    return run


def break_graph() -> None:
    """For Dynamo to read."""
    torch._dynamo.graph_break(**({"msg": _IN_R} if _EXPLAINS_BREAKS else {}))


def unseen(function: Callable[[], Any]) -> Any:
    """Calls it without any function mode."""
    with required("torch._C.DisableTorchFunction")():
        return function()


def outside_trace() -> Any:
    """A context in which an export records nothing."""
    return required("torch.fx.experimental.proxy_tensor.disable_proxy_modes_tracing")()


def example_of(size: torch.SymInt) -> int:
    """Unlike int(), this leaves the size free."""
    example: int = _field(size.node, "hint", _FREE_SIZES)
    return example


def real_values(tensor: torch.Tensor) -> Any:
    """Of a real tensor within an export, as a NumPy array."""
    with required("torch.utils._python_dispatch._disable_current_modes")():
        return unseen(lambda: tensor.numpy())


def as_numpy(tensor: torch.Tensor) -> Any:
    """Also inside grad(), which wraps the result of every step."""
    if not is_transformed(tensor):
        return tensor.numpy(force=True)
    with required("torch._C._DisableFuncTorch")():
        return unwrapped(tensor).numpy(force=True)


def is_any_transform_active() -> bool:
    return bool(getattr(torch._C, "_are_functorch_transforms_active", lambda: True)())
