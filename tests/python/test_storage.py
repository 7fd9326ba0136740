"""Files, whole models as plain data, and what a module was trained under, with no R."""

import io
import pickle
from unittest import mock

import pytest
import safetensors.torch
import torch
from torch import nn

from retorch.bridge.objects.list_module import RList
from retorch.conditions import RetorchError
from retorch.models.tabular import Dense
from retorch.storage import architecture, files, provenance, state_dicts

CPU = torch.device("cpu")


class Custom(nn.Linear):
    pass


def through_a_file(model, path, trust=False):
    files.write(architecture.Writer(flatten=None).write(model), str(path))
    return architecture.Reader(None, CPU, trust, "the file").read(files.read(str(path), CPU, trust=False))


def test_a_model_comes_back_whole_with_its_tied_layers(tmp_path):
    shared = nn.Linear(2, 2)
    model = nn.Sequential(shared, nn.BatchNorm1d(2), nn.Tanh(), shared).eval()
    copy, x = through_a_file(model, tmp_path / "model.pt"), torch.randn(3, 2)
    assert torch.equal(copy(x), model(x))
    assert copy[0] is copy[3]


def test_a_class_that_is_not_pytorchs_needs_trust(tmp_path):
    with pytest.raises(RetorchError, match="Custom"):
        through_a_file(Custom(1, 1), tmp_path / "model.pt")
    assert type(through_a_file(Custom(1, 1), tmp_path / "model.pt", trust=True)) is Custom


def test_a_failed_write_leaves_the_earlier_file_alone(tmp_path):
    path = str(tmp_path / "x.pt")
    files.write([1], path)
    with pytest.raises((AttributeError, pickle.PicklingError)):
        files.write([lambda: 2], path)
    assert files.read(path, CPU, trust=False) == [1]
    assert [each.name for each in tmp_path.iterdir()] == ["x.pt"]


def test_changed_bytes_are_noticed(tmp_path):
    path = tmp_path / "x.pt"
    files.write(torch.zeros(1000), str(path))
    path.write_bytes(path.read_bytes().replace(bytes(3000), b"\x01" * 3000))
    with pytest.raises(RetorchError, match="checksum"):
        files.read(str(path), CPU, trust=False)


@pytest.mark.parametrize("name", files.VERSIONS)
def test_every_earlier_version_is_read_and_a_later_one_is_not(name):
    content = files.with_format(name, {})
    assert {files.format_of(content | {"version": v}, "x") for v in range(1, files.VERSIONS[name] + 1)} == {name}
    with pytest.raises(RetorchError, match="cannot read"):
        files.format_of(content | {"version": files.VERSIONS[name] + 1}, "x")


def test_a_state_that_does_not_fit_changes_nothing():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
    before = model[0].weight.clone()
    with pytest.raises(RetorchError, match=r"1\.weight"):
        state_dicts.fill(model, nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 3)).state_dict(), "x")
    assert torch.equal(model[0].weight, before)


def marked():
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 1), nn.Sigmoid())
    provenance.write(model, "of inputs", "of outcome", b"code")
    return model


def test_a_new_head_drops_the_mark_of_the_outcome_alone():
    model = marked()
    assert provenance.read(nn.Sequential(model), "outcome")["outcome"] == "of outcome"
    model[2] = nn.Linear(2, 3)
    assert provenance.read(model, "inputs") == {"inputs": "of inputs", "record": b"code"}
    assert provenance.read(model, "outcome") == {}


def test_files_carry_the_digests_but_none_of_rs_code(tmp_path):
    path, fresh = tmp_path / "weights.pt", marked()
    provenance.set_marks(fresh, {})
    files.write(provenance.state_dict(marked()), str(path))
    state_dicts.fill(fresh, files.read(str(path), CPU, trust=False), "x")
    assert provenance.read(fresh, "inputs") == {"inputs": "of inputs"}
    assert provenance.marks_of(through_a_file(marked(), path)) == {}


def test_a_pickle_finds_a_class_where_it_used_to_be():
    assert pickle.loads(b"cretorch.training.modules\nRList\n.") is RList
    assert pickle.loads(b"cretorch.classes.modules\nRList\n.") is RList


def as_bytes(value):
    torch.save(value, buffer := io.BytesIO())
    return buffer.getvalue()


def test_no_damaged_byte_gives_other_weights():
    weights = torch.arange(1.0, 9.0)
    whole = as_bytes({"weight": weights})
    for place in range(len(whole)):
        damaged = io.BytesIO(whole[:place] + bytes([whole[place] ^ 0x10]) + whole[place + 1 :])
        try:
            assert torch.equal(files.read(damaged, CPU, trust=False)["weight"], weights), place
        except RetorchError as error:
            assert "damaged" in error.message


def pickled_as_in_version_2(layer):
    with mock.patch.object(Dense, "__module__", "retorch.training.tabular"):
        node = ["pickled", 0, "Dense", torch.frombuffer(bytearray(as_bytes(layer)), dtype=torch.uint8)]
    return architecture.Reader(None, CPU, False, "the file").read(node)


def test_a_pickle_of_retorchs_own_layer_brings_nothing_else():
    layer, allowed = Dense(1, 2, 3), torch.serialization.get_safe_globals()
    provenance.write(layer, "of inputs", "of outcome", b"code")
    opened = pickled_as_in_version_2(layer)
    assert torch.equal(opened.weight, layer.weight)
    assert provenance.marks_of(opened) == {}
    assert set(torch.serialization.get_safe_globals()) == set(allowed)
    layer.other = Custom(1, 1)
    with pytest.raises(RetorchError, match="pickled Python"):
        pickled_as_in_version_2(layer)


def tied(is_transposed=False):
    model = nn.Sequential(nn.Linear(2, 3, bias=False), nn.Linear(2, 3))
    model[1].weight = nn.Parameter(model[0].weight.T) if is_transposed else model[0].weight
    return model


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("left_out", ["0.weight", "1.weight", None])
def test_a_tied_weight_loads_under_either_name(tmp_path, left_out, is_transposed):
    path, saved = str(tmp_path / "x.safetensors"), tied(is_transposed)
    files.write({name: each for name, each in saved.state_dict().items() if name != left_out}, path)
    loaded = state_dicts.fill(tied(is_transposed), files.read(path, CPU, trust=False), "x")
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict(), rtol=0, atol=0)


def test_a_file_of_save_model_fits_a_tied_model_and_no_other(tmp_path):
    safetensors.torch.save_model(saved := tied(), path := str(tmp_path / "x.safetensors"))
    state = files.read(path, CPU, trust=False)
    assert torch.equal(state_dicts.fill(tied(), state, "x")[1].weight, saved[0].weight)
    with pytest.raises(RetorchError, match="it has no"):
        state_dicts.fill(nn.Sequential(nn.Linear(2, 3, bias=False), nn.Linear(2, 3)), state, "x")
    with pytest.raises(RetorchError, match="it has no"):
        state_dicts.fill(tied(), {"1.bias": state["1.bias"]}, "x")


@pytest.mark.parametrize("is_transposed", [False, True])
def test_copies_of_a_tied_weight_that_differ_are_refused(is_transposed):
    model = tied(is_transposed)
    before, state = model[0].weight.clone(), tied(is_transposed).state_dict()
    with pytest.raises(RetorchError, match="differ"):
        state_dicts.fill(model, state | {"1.weight": state["1.weight"] + 1}, "x")
    assert torch.equal(model[0].weight, before)


REFUSALS = [
    (
        TypeError("Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64."),
        "unsupported_dtype",
    ),
    (RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable"), "device_busy"),
    (torch.OutOfMemoryError("no room"), "out_of_memory"),
    (ValueError("GLOBAL trouble with the shape"), "device"),
]


@pytest.mark.parametrize(("refusal", "kind"), REFUSALS)
@pytest.mark.parametrize("step", ["storage", "tensor", "safetensors", "into"])
def test_what_a_device_raises_is_the_devices_error(tmp_path, monkeypatch, step, refusal, kind):
    def refuse(*args, **kwargs):
        raise refusal

    path, device = str(tmp_path / ("x.safetensors" if step == "safetensors" else "x.pt")), torch.device("meta")
    files.write({"x": torch.ones(2)}, path)
    into = torch.ones(2, device=device)
    owner, name = {
        "storage": (torch.serialization, "default_restore_location"),
        "tensor": (torch.Tensor, "set_"),
        "safetensors": (torch.Tensor, "to"),
        "into": (torch.Tensor, "copy_"),
    }[step]
    monkeypatch.setattr(owner, name, refuse)
    with pytest.raises(RetorchError) as caught:
        state_dicts.fill(into, torch.ones(2), "x") if step == "into" else files.read(path, device, trust=False)
    assert caught.value.kind == kind
    assert "retorch_error_device" in caught.value.r_classes()
