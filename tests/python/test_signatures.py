import gc
import weakref
from collections.abc import Sequence

import pytest
import torch

from retorch.bridge.calls.dispatch import dispatch
from retorch.bridge.signatures import hints, wants
from retorch.bridge.signatures.lookup import signature_of


@pytest.mark.parametrize(
    ("annotation", "want"),
    [
        (int | None, wants.INT),
        ("Optional[float]", wants.FLOAT),
        ("_size_2_t", wants.INT_OR_SHAPE),
        (Sequence[torch.Tensor], wants.sequence(wants.TENSOR)),
        ("not valid (", wants.OPEN),
    ],
)
def test_annotations(annotation, want):
    assert hints.from_annotation(annotation, {}) == want


def test_a_signature_is_found_once():
    assert signature_of(torch.nn.Linear(1, 1)) is signature_of(torch.nn.Linear(2, 2))
    assert signature_of(torch.ones(1).view) is signature_of(torch.zeros(1).view)


def test_the_cache_keeps_no_closure_alive():
    def make():
        held = torch.ones(1)
        return (lambda n: held * n), weakref.ref(held)

    function, held = make()
    assert dispatch([function, None, [2.0], None]).item() == 2
    del function
    gc.collect()
    assert held() is None


def test_a_failed_call_runs_once():
    calls = []

    def fails(x):
        calls.append(x)
        range(x)

    assert dispatch([fails, None, [2.0], None])[0] == "error"
    assert calls == [2.0]


def test_keywords_reach_the_parent_constructor():
    class Child(torch.nn.Linear):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)

    kind, layer = dispatch([Child, None, [2.0, 3.0], ["", "out_features"]])
    assert (kind, layer.weight.shape) == ("object", (3, 2))
