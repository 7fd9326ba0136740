"""Whether a copy of a tensor in R would lose a gradient."""

from __future__ import annotations

import torch

from retorch import compat
from retorch.entry_points import entry_point


@entry_point(repeatable=True)
def has_gradient(tensor: torch.Tensor) -> bool:
    """Not after backward() has used up its graph, as when a loop logs its loss."""
    if not (torch.is_grad_enabled() and tensor.requires_grad):
        return False
    nodes = [tensor.grad_fn]
    for node in nodes:
        if node is not None and len(nodes) < 100:
            if (is_kept := compat.keeps_saved_tensors(node)) is not None:
                return is_kept
            nodes += [each for each, _ in node.next_functions]
    return True
