"""The choice of a device, on cards that exist only as mocks."""

import sys
from types import SimpleNamespace

import pytest
import torch

from retorch.conditions import RetorchError
from retorch.devices import availability, inventory, names, nvidia, selection


@pytest.fixture
def cards(monkeypatch):
    """Installs cards, each given as its free bytes and the kind of its fault, if any."""

    def install(*specs):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(specs))
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(inventory, "memory", lambda device: (specs[device.index][0], 100))
        faults = [kind and RetorchError(kind, kind) for _, kind in specs]
        monkeypatch.setattr(availability, "why_unusable", lambda device: faults[device.index])

    monkeypatch.setattr(availability, "GPU_TYPES", ["cuda"])
    monkeypatch.setattr(availability, "_problems", {"cuda": None})
    monkeypatch.setattr(selection, "_chosen_gpu", None)
    monkeypatch.setattr(sys, "platform", "linux")
    return install


def test_auto_is_the_usable_card_with_most_free_memory(cards):
    cards((10, None), (90, "device_busy"), (50, None))
    assert selection.device_label("auto") == selection.device_label(" GPU") == "cuda:2"
    assert selection.cuda_available()


def test_auto_keeps_its_choice_as_memory_fills(cards):
    cards((10, None), (50, None))
    first = selection.resolve("auto")
    cards((10, None), (5, None))
    assert selection.resolve("auto") == first


def test_an_unusable_card_is_a_warning_for_auto_and_an_error_for_gpu(cards):
    cards((10, "unsupported_gpu"))
    with pytest.warns(UserWarning, match="Using the CPU"):
        assert selection.device_label("auto") == "cpu"
    with pytest.raises(RetorchError) as error:
        selection.resolve("gpu")
    assert error.value.kind == "unsupported_gpu"
    assert not selection.cuda_available()


def test_numbers_and_bare_types_get_an_index_that_exists(cards):
    cards((1, None), (1, None))
    assert [selection.device_label(each) for each in ("cuda", 1.0, 1, "Cuda : 1")] == ["cuda:0"] + ["cuda:1"] * 3
    with pytest.raises(RetorchError) as error:
        selection.resolve(2)
    assert (error.value.kind, error.value.fields["devices"]) == ("invalid_device", ["cuda:0", "cuda:1"])


def test_the_first_cause_is_kept(monkeypatch):
    messages = iter(["Found no NVIDIA driver on your system.", "No CUDA GPUs are available"])

    def init():
        raise RuntimeError(next(messages))

    monkeypatch.setattr(availability, "_problems", {})
    monkeypatch.setattr(torch.cuda, "init", init)
    assert [availability.why_unavailable("cuda").kind for _ in range(2)] == ["no_driver"] * 2


def test_the_drivers_cards_are_joined_on_the_uuid(monkeypatch):
    cards = [nvidia.Reading("A card", uuid, "8.6", 8, free, 0, 0) for uuid, free in (("GPU-a", 1), ("GPU-b", 3))]
    monkeypatch.setattr(nvidia, "from_nvml", lambda: nvidia.Report(cards=cards))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(uuid="b"))
    assert inventory.memory(torch.device("cuda:0")) == (3, 8)


def test_names_agree_by_type_and_index():
    assert names.same("cuda", torch.device("cuda:1"))
    assert not names.same("cuda:0", "cuda:1")
