"""Files, whole models as plain data, and what a module was trained under, with no R."""

import pickle

import pytest
import torch
from torch import nn

from retorch.classes.modules import RList
from retorch.conditions import RetorchError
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
