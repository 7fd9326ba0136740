import json
from pathlib import Path

import pytest
import torch

from retorch.conditions import STICKY_KINDS, RetorchError
from retorch.errors import advice, placement, sticky
from retorch.errors.classify import classify, essence

RECORDED = json.loads((Path(__file__).parents[1] / "testthat/fixtures/device-errors.json").read_text())
BY_ID = {case["id"]: case["message"] for case in RECORDED}


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: case["id"])
def test_recorded_messages_get_their_kind(case):
    kind = classify([case["python_type"].rpartition(".")[2]], case["message"])
    assert kind == case["kind"]
    assert (kind in STICKY_KINDS) == case["sticky"]


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("HIP error: an illegal memory access was encountered", "kernel_fault"),
        ("HIP out of memory. Tried to allocate 2.00 GiB", "out_of_memory"),
        ("CUDA error: misaligned address", "kernel_fault"),
        ("CUDA error: CUDA driver version is insufficient for CUDA runtime version", "driver_too_old"),
        ("PyTorch was compiled without CUDA support", "no_gpu_build"),
        ("Torch not compiled with XPU enabled", "no_gpu_build"),
        ("Input type (MPSFloatType) and weight type (torch.FloatTensor) should be the same", "device_mismatch"),
        ("Input type (torch.FloatTensor) and weight type (torch.DoubleTensor) should be the same", "dtype"),
    ],
)
def test_other_wordings_of_the_same_faults(message, kind):
    assert classify(["RuntimeError"], message) == kind


def test_boilerplate_is_dropped():
    assert essence(BY_ID["device_assert_accelerator"]) == "CUDA error: device-side assert triggered"


@pytest.mark.parametrize(
    ("name", "requested", "free"),
    [
        ("oom_1x", 2.26 * 2**30, 3.03 * 2**30),
        ("oom_current", 22.78 * 2**30, 12.73 * 2**30),
        ("oom_cpu_windows", 224395264, None),
        ("oom_mps_gb", 147.24 * 2**20, None),
        ("oom_runtime", None, None),
    ],
)
def test_amounts_of_memory_are_read(name, requested, free):
    fields = advice.explain(RuntimeError(BY_ID[name])).fields
    assert (fields["requested_bytes"], fields["free_bytes"]) == (requested, free)


@pytest.mark.parametrize(("probe", "kind"), [("device_assert_accelerator", "device_assert"), (None, "library_failure")])
def test_a_library_failure_is_checked_against_the_context(monkeypatch, probe, kind):
    def synchronize(card):
        if probe and card == 1:
            raise RuntimeError(BY_ID[probe])

    monkeypatch.setattr(sticky, "_first_fault", None)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    # The card in use is not the current one.
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda card: card)
    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    error = sticky.with_first_fault(advice.explain(RuntimeError(BY_ID["cudnn_execution_failed"])))
    assert error.kind == kind
    assert error.fields["python_message"] == BY_ID["cudnn_execution_failed"]
    assert (sticky.first_fault() is not None) == bool(probe)


def test_classes_follow_the_family_tree():
    assert RetorchError("other", "").r_classes() == ["retorch_error"]
    assert RetorchError("no_driver", "").r_classes()[1:] == [
        "retorch_error_unavailable",
        "retorch_error_device",
        "retorch_error",
    ]


def test_a_cpu_scalar_is_not_blamed_for_a_mismatch():
    facts = placement.mismatch_facts(None, [torch.tensor(1.0), torch.ones(2, device="meta"), torch.ones(2)])
    assert [place["slot"] for place in facts["placements"]] == [2, 3]


def test_a_tensor_that_is_no_buffer_is_found():
    layer = torch.nn.Linear(1, 1, device="meta")
    layer.scale = torch.ones(1)
    found = placement.mismatch_facts(layer, [])["placements"]
    assert [(place["role"], place["part"]) for place in found] == [("model", ""), ("attribute", "scale")]
