"""A second torch device, "sim:0", that holds real data on any build of torch, and refuses what a card would.

Importing it changes torch for the rest of the process. It is no evidence about a GPU.
It has the kernels that both CUDA and MPS have, and CUDA's messages. `imitate_apple()` takes away float64.
Set `simdev.cap` (bytes) to provoke torch.OutOfMemoryError.
"""

import functools
import math
import os
import warnings
import weakref
from pathlib import Path

import torch
import torchgen
import yaml
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("sim")
aten, DEVICE = torch.ops.aten, torch.device("sim", 0)
is_apple = False
falls_back = os.environ.get("PYTORCH_ENABLE_MPS_FALLBACK") == "1"
has_warned = False  # of that fallback to the CPU, which PyTorch does once in a process
cap = math.inf
reads = 0  # of values by the CPU, each of which would wait for a GPU
_live = weakref.WeakSet()  # the CPU storages behind sim tensors

_WIDE = (torch.float64, torch.complex128)
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_PRODUCTS = (aten.mm, aten.bmm, aten.mv, aten.dot, aten.addmm, aten.addmv, aten.baddbmm)
# Beside the pointwise operators, these take a single number that is on the CPU.
_TAKING_NUMBERS = (aten.fill, aten.fill_, aten.masked_fill_, aten.index_fill, aten.index_fill_, aten.floor_divide)
_TAKING_NUMBERS += (aten.rsub,)
# These read the device although PyTorch's tags do not say so.
_READING = (aten._linalg_check_errors, aten._linalg_eigh, aten._linalg_svd, aten.linalg_eig)


def imitate_apple():
    global is_apple
    is_apple = True
    # So that data moves to the device for a whole fit, as it does on a real one.
    report_memory(True)


def allocated():
    return sum(s.nbytes() for s in _live)


class SimTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, raw):
        _check_dtype(raw.dtype)
        store = raw.untyped_storage()
        if cap < math.inf and store not in _live and allocated() + store.nbytes() > cap:
            raise torch.OutOfMemoryError(f"sim out of memory. Tried to allocate {store.nbytes()} bytes.")
        _live.add(store)
        self = torch.Tensor._make_wrapper_subclass(
            cls, raw.shape, strides=raw.stride(), storage_offset=raw.storage_offset(), dtype=raw.dtype, device=DEVICE
        )
        torch._C._set_conj(self, raw.is_conj())
        torch._C._set_neg(self, raw.is_neg())
        self.raw = raw
        return self

    def __repr__(self):
        return f"{self.raw!r}"[:-1] + ", device='sim:0')"

    def __reduce_ex__(self, protocol):  # torch.save() writes a CPU tensor
        kind = torch.nn.Parameter if isinstance(self, torch.nn.Parameter) else torch.Tensor.requires_grad_
        plain = kind(self.raw.detach(), self.requires_grad)
        vars(plain).update({name: each for name, each in vars(self).items() if name not in ("raw", "_is_param")})
        return plain.__reduce_ex__(protocol)

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if force:
            return self.cpu().detach().numpy()
        raise TypeError(
            "can't convert sim:0 device type tensor to numpy. Use Tensor.cpu() to copy the tensor to host memory first."
        )

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return return_and_correct_aliasing(op, args, kwargs or {}, _run(op, args, kwargs or {}))


def _map(function, value):
    """Over the tensors in an operator's arguments or result. pytree would take most of the time of the tests."""
    if type(value) in (list, tuple):
        return type(value)([_map(function, each) for each in value])
    if type(value) is dict:
        return {name: _map(function, each) for name, each in value.items()}
    return function(value) if isinstance(value, torch.Tensor) else value


@functools.cache
def _operators():
    """The table from which PyTorch is built. A build for the CPU has it whole."""
    path = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    return {row["func"].partition("(")[0]: row for row in yaml.load(path.read_bytes(), yaml.CSafeLoader)}


@functools.cache
def _has_kernel(name, backend):
    row = _operators().get(name, {})
    rows = [row, _operators().get(row.get("structured_delegate"), {})]
    keys = {key.strip() for each in rows for listed in each.get("dispatch", ()) for key in listed.split(",")}
    if any("ufunc_inner_loop" in each for each in rows):
        keys |= {"CPU", "CUDA"}
    return not keys or backend in keys or any(key.startswith("Composite") for key in keys)


def _check_kernel(op, args):
    global has_warned
    name = op.name().removeprefix("aten::")
    if op.overloadpacket in _PRODUCTS and not (args[0].is_floating_point() or args[0].is_complex()):
        raise NotImplementedError(f"\"{name}_cuda\" not implemented for '{args[0].dtype}'")
    if not _has_kernel(name, "MPS"):
        if not (is_apple and falls_back):
            raise NotImplementedError(f"The operator 'aten::{name}' is not currently implemented for the MPS device.")
        if not has_warned:
            has_warned = True
            text = "is not currently supported on the MPS backend and will fall back to run on the CPU."
            warnings.warn(f"The operator 'aten::{name}' {text}", stacklevel=2)
    elif not (is_apple or _has_kernel(name, "CUDA")):
        raise NotImplementedError(f"Could not run 'aten::{name}' with arguments from the 'CUDA' backend.")


def _check_dtype(dtype):
    if is_apple and dtype in _WIDE:
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64.")


def _may_be_on_cpu(tensor, op, args):
    if op is aten.copy_.default:
        return True
    if tensor is args[0] and (op._schema.is_mutable or op.overloadpacket in _INDEXING):
        return False
    if op.overloadpacket in _INDEXING:
        return tensor.dim() == 0 or any(tensor is index for index in args[1])
    is_elementwise = torch.Tag.pointwise in op.tags or op.name().startswith("aten::_foreach")
    return tensor.dim() == 0 and (is_elementwise or op.overloadpacket in _TAKING_NUMBERS)


def _is_read(op, args):
    if op.overloadpacket in _INDEXING:
        return any(isinstance(index, SimTensor) and index.dtype == torch.bool for index in args[1])
    is_tagged = torch.Tag.data_dependent_output in op.tags or torch.Tag.dynamic_output_shape in op.tags
    return is_tagged or op.overloadpacket in _READING


def _run(op, args, kwargs):
    """Run `op` on the CPU data, by the rules of a card."""

    def unwrap(t):
        if isinstance(t, SimTensor):
            return t.raw
        if not _may_be_on_cpu(t, op, args):
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but found at least two devices, sim:0 and {t.device}!"
            )
        return t

    global reads
    target = kwargs.get("device") or DEVICE
    if op is aten.copy_.default:
        target = args[0].device
    if target.type == "sim":
        if target.index not in (None, 0):
            raise RuntimeError("sim error: invalid device ordinal")
        if kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'sim' device type for generator but found 'cpu'")
        kwargs = {**kwargs, "device": torch.device("cpu")} if "device" in kwargs else kwargs
    a, k = _map(unwrap, (args, kwargs))
    _check_kernel(op, args)
    if op in (aten._to_copy.default, aten.copy_.default):
        # MPS casts before it copies to the CPU.
        _check_dtype(args[0].dtype if op is aten.copy_.default else kwargs.get("dtype"))
    out = op(*a, **k)
    reads += target.type != "sim" or _is_read(op, args)
    return _map(SimTensor, out) if target.type == "sim" else out


# Factories have no sim tensor among their arguments, so they arrive here.
_lib = torch.library.Library("aten", "IMPL")
for _op in (aten.empty.memory_format, aten.empty_strided.default, aten.eye.m, aten.eye.default, aten.arange.default):
    _lib.impl(_op, lambda *a, _op=_op, **k: _run(_op, a, k), "PrivateUse1")
_lib.impl("_efficientzerotensor", lambda *a, **k: _run(aten.zeros.default, a, k), "PrivateUse1")


def _copy_from(src, dst, non_blocking=False):  # torch.tensor(..., device="sim")
    dst.raw.copy_(src)
    return dst


_lib.impl("_copy_from", _copy_from, "PrivateUse1")
# As with CUDA, Module.to() must keep each Parameter's identity.
torch.__future__.set_swap_module_params_on_conversion(True)


def report_memory(enabled):
    """Makes the device say how full it is, as a GPU does."""

    def mem_get_info(device):
        total = min(cap, 2**34)
        return total - allocated(), total

    for name, query in {"mem_get_info": mem_get_info, "memory_allocated": lambda device: allocated()}.items():
        if enabled:
            setattr(torch.sim, name, query)
        else:
            vars(torch.sim).pop(name, None)


# torch.load() places a storage, and then makes tensors of it. A sim tensor's storage is the CPU's, so it is marked.
_loaded = weakref.WeakSet()


def _restore(storage, location):
    if not location.startswith("sim"):
        return None
    _loaded.add(storage)
    return storage


def _rebuild_tensor(storage, *layout, on_cpu=torch._utils._rebuild_tensor):
    tensor = on_cpu(storage, *layout)
    return SimTensor(tensor) if tensor.untyped_storage() in _loaded else tensor


torch.serialization.register_package(1, lambda storage: None, _restore)
torch._utils._rebuild_tensor = _rebuild_tensor
