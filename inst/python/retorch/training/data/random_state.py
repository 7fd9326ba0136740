"""All the random streams that a fit and its data draw from."""

from __future__ import annotations

import contextlib
import json
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from retorch import compat
from retorch.bridge.calls import workers
from retorch.training.data.sources import held_by

GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)


class RandomStreams:
    def __init__(
        self, device: torch.device, data: Sequence[object], r_state: Callable[..., Any] = lambda *_: None
    ) -> None:
        """`data` is the training data and any validation data. `r_state` gives R's state as text, or sets it."""
        self._r_state = r_state
        named = {"cpu": torch.default_generator, "loader": getattr(data[0], "generator", None)}
        if device.type in ("cuda", "xpu"):
            named[device.type] = getattr(torch, device.type).default_generators[device.index]
        elif device.type == "mps":
            named["mps"] = compat.mps_generator()
        self._named = {name: each for name, each in named.items() if isinstance(each, torch.Generator)}
        held = held_by(tuple(data))
        self._held = [
            each for each in held if isinstance(each, GENERATORS) and not isinstance(each, random.SystemRandom)
        ]

    def get(self) -> dict[str, Any]:
        name, keys, *rest = np.random.get_state()
        return {
            "torch": {name: generator.get_state() for name, generator in self._named.items()},
            "numpy": [name, np.asarray(keys).tolist(), *rest],
            "python": random.getstate(),
            "r": self._r_state(),
            "held": [_state_of(each) for each in self._held],
        }

    def set(self, state: dict[str, Any]) -> None:
        for name, generator in self._named.items():
            if name in state["torch"]:
                generator.set_state(state["torch"][name])
        np.random.set_state(tuple(state["numpy"]))
        random.setstate(state["python"])
        self._r_state(state["r"])
        held = state.get("held", ())
        if [kind for kind, _ in held] == [_state_of(each)[0] for each in self._held]:
            for each, (_, own) in zip(self._held, held, strict=True):
                _set_state(each, own)

    @contextlib.contextmanager
    def fixed(self) -> Iterator[None]:
        """Within, every stream gives the same numbers each time. Afterwards it goes on from where it was."""
        before = self.get()
        try:
            for generator in (*self._named.values(), *self._held, np.random, random):
                _seed(generator)
            workers.set_r_seed(0)
            yield
        finally:
            self.set(before)


def _state_of(generator: Any) -> tuple[str, Any]:
    """Its kind, and its state in the plain values that PyTorch's safe loader reads."""
    if isinstance(generator, torch.Generator):
        return generator.device.type, generator.get_state()
    if isinstance(generator, random.Random):
        return "python", generator.getstate()
    is_legacy = isinstance(generator, np.random.RandomState)
    state = generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state
    return f"{type(generator).__name__} {state['bit_generator']}", json.dumps(state, default=np.ndarray.tolist)


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(state)
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(json.loads(state))
    else:
        generator.bit_generator.state = json.loads(state)


def _seed(generator: Any) -> None:
    if isinstance(generator, torch.Generator):
        generator.manual_seed(0)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(0).state
    else:
        generator.seed(0)
