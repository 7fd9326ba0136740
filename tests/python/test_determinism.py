"""What a seeded fit asks of PyTorch, and that it leaves the user's settings as they were."""

import contextlib

import pytest
import torch
import torch.utils.deterministic

from retorch import notices
from retorch.devices import determinism


def settings():
    fills = torch.utils.deterministic.fill_uninitialized_memory
    return torch.get_deterministic_debug_mode(), torch.backends.cudnn.benchmark, fills


@pytest.mark.parametrize(("own", "within"), [(0, (1, False, False)), (1, (1, False, True)), (2, (2, False, True))])
def test_the_users_settings_come_back_and_a_stricter_one_stands(own, within, monkeypatch, request):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    request.addfinalizer(lambda: torch.set_deterministic_debug_mode(0))
    torch.set_deterministic_debug_mode(own)
    with contextlib.ExitStack() as outer:
        determinism.request(outer)
        with contextlib.ExitStack() as inner:
            determinism.request(inner)
        assert settings() == within
    assert settings() == (own, True, True)


def test_only_the_warnings_that_the_request_causes_are_absorbed():
    attention = "Flash Attention defaults to a non-deterministic algorithm."
    notices.take()
    with contextlib.ExitStack() as stack:
        determinism.request(stack)
        texts = [attention, attention, "you must set CUBLAS_WORKSPACE_CONFIG=:4096:8", "any other"]
        assert list(map(determinism.absorbs, texts)) == [True, True, True, False]
    assert not determinism.absorbs(attention)
    assert ["Flash Attention" in each for each in notices.take()] == [True]
