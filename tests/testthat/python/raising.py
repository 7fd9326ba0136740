import builtins

import torch


def raise_error(type_name, message):
    """Raises an exception of the named type, or of a like one where this PyTorch has none."""
    name = type_name.rpartition(".")[2]
    raise (getattr(builtins, name, None) or getattr(torch, name, None) or type(name, (RuntimeError,), {}))(message)
