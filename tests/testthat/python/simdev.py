"""A second torch device, "sim:0", that holds real data on any build of torch.

Importing it changes torch for the rest of the process. Its messages imitate CUDA's, and it is no evidence about a GPU.
Set `simdev.cap` (bytes) to provoke torch.OutOfMemoryError.
"""

import math
import weakref

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("sim")
aten, DEVICE = torch.ops.aten, torch.device("sim", 0)
cap = math.inf
reads = 0  # of values by the CPU, each of which would wait for a GPU
_live = weakref.WeakSet()  # the CPU storages behind sim tensors


def allocated():
    return sum(s.nbytes() for s in _live)


class SimTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, raw):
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
        return self.raw.__reduce_ex__(protocol)

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if force:
            return self.raw.numpy().copy()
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


def _run(op, args, kwargs):
    """Run `op` on the CPU data, applying CUDA's rules for mixing devices."""
    cpu_index_ok = op in (aten.index.Tensor, aten.index_put_.default) and isinstance(args[0], SimTensor)
    may_mix = op is aten.copy_.default or cpu_index_ok

    def unwrap(t):
        if isinstance(t, SimTensor):
            return t.raw
        if not may_mix and t.dim() > 0:
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but found at least two devices, sim:0 and {t.device}!"
            )
        return t

    global reads
    target = kwargs.get("device") or DEVICE
    is_copied_out = op is aten.copy_.default and not isinstance(args[0], SimTensor)
    is_sized_by_values = op in (aten.nonzero.default, aten.masked_select.default)
    reads += target.type != "sim" or is_copied_out or is_sized_by_values or torch.Tag.data_dependent_output in op.tags
    if target.type == "sim":
        if target.index not in (None, 0):
            raise RuntimeError("sim error: invalid device ordinal")
        kwargs = {**kwargs, "device": torch.device("cpu")} if "device" in kwargs else kwargs
    a, k = _map(unwrap, (args, kwargs))
    out = op(*a, **k)
    if target.type != "sim" or (op is aten.copy_.default and not isinstance(args[0], SimTensor)):
        return out
    return _map(SimTensor, out)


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
    queries = {"mem_get_info": lambda device: (cap - allocated(), cap), "memory_allocated": lambda device: allocated()}
    for name, query in queries.items():
        setattr(torch.sim, name, query) if enabled else delattr(torch.sim, name)
