"""Checkpoints of data that is not in memory, and checkpoints that cannot be written."""

import contextlib
import errno
import itertools
import os
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, RandomSampler, Subset, WeightedRandomSampler

from retorch.conditions import RetorchError
from retorch.training.config import Config, Data
from retorch.training.data.batches import Batch
from retorch.training.data.datasets import Examples
from retorch.training.data.random_state import RandomStreams
from retorch.training.fit import Fit

ROWS = 21


class Noisy(Dataset):
    """It draws from every stream. `last` is the outcome of the last row."""

    def __init__(self, last=0.0):
        self.last = last
        self.own = [np.random.default_rng(1), np.random.RandomState(1), random.Random(1)]

    def __len__(self):
        return ROWS

    def __getitem__(self, row):
        noise = torch.rand(1) + sum(each.random() for each in (np.random, random, *self.own))
        return row + noise, torch.tensor([self.last if row == ROWS - 1 else row / ROWS])


class Stream(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return (self.rows[row] for row in torch.randperm(ROWS).tolist())


KINDS = {
    "indexed": lambda rows: rows,
    "subset": lambda rows: Subset(rows, range(1, ROWS)),
    "shuffled": lambda rows: DataLoader(rows, 11, shuffle=True, drop_last=True),
    "sampled": lambda rows: DataLoader(rows, 4, sampler=WeightedRandomSampler([1] * (ROWS - 1) + [1e-9], 8)),
    "own generator": lambda rows: DataLoader(rows, 4, sampler=RandomSampler(rows, generator=torch.Generator())),
    "iterable": Stream,
    "iterable in a loader": lambda rows: DataLoader(Stream(rows), 4),
}


def train(data, epochs, folder=None, validation=None, **settings):
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(1)
    with contextlib.ExitStack() as stack:
        fit = Fit(Config(1, epochs=epochs, batch_size=4, checkpoint=folder and str(folder), **settings), stack)
        fit.load(Data(data, validation))
        fit.start(nn.Sequential(nn.Dropout(0.2), nn.Linear(1, 1)))
        fit.run()
        return fit.result()


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_the_same_data_resumes_exactly_and_one_other_row_is_refused(kind, tmp_path):
    def history(epochs, folder, training=0.0, validation=0.0):
        return train(kind(Noisy(training)), epochs, folder, kind(Noisy(validation))).history

    history(2, tmp_path)
    for side in ("training", "validation"):
        with pytest.raises(RetorchError, match=f"another set of {side} rows"):
            history(4, tmp_path, **{side: 1e-3})
    assert history(4, tmp_path) == history(4, None)


def test_another_sampler_or_collation_of_the_same_rows_is_refused(tmp_path):
    train(DataLoader(Noisy(), 4, sampler=range(12)), 1, tmp_path)
    swapped = {"sampler": range(12), "collate_fn": lambda rows: torch.utils.data.default_collate(rows)[::-1]}
    for settings in ({"sampler": range(4, 16)}, swapped):
        with pytest.raises(RetorchError, match="another set of training rows"):
            train(DataLoader(Noisy(), 4, **settings), 2, tmp_path)


def test_an_input_and_an_outcome_in_memory_cannot_change_places(tmp_path):
    x = torch.arange(8.0)[:, None]
    train(Examples(Batch((x,), -x)), 1, tmp_path)
    with pytest.raises(RetorchError, match="another training input 1"):
        train(Examples(Batch((-x,), x)), 2, tmp_path)


class Flowing(IterableDataset):
    def __init__(self, take):
        self.take = take

    def __iter__(self):
        return self.take() if callable(self.take) else itertools.islice(self.take, 8)


def flowing(is_hidden):
    rows = ((torch.tensor([row / 50]), torch.tensor([row / 99])) for row in range(99))
    return Flowing((lambda: rows) if is_hidden else rows)


@pytest.mark.parametrize(("is_hidden", "epochs"), [(True, 1), (False, 3)])
def test_data_that_can_be_read_once_trains_as_without_a_checkpoint_and_is_not_resumed(is_hidden, epochs, tmp_path):
    said = []
    saved = train(flowing(is_hidden), epochs, tmp_path, inform=said.append)
    assert saved.history == train(flowing(is_hidden), epochs).history
    assert ["cannot be resumed" in each for each in said] == [True]
    with pytest.raises(RetorchError, match="cannot be told from other data") as refusal:
        train(flowing(is_hidden), 4, tmp_path)
    assert "pt_load(" in refusal.value.hints[-1]


def test_a_checkpoint_without_a_record_of_its_data_set_resumes_and_gets_one(tmp_path):
    train(Noisy(), 1, tmp_path)
    content, said = torch.load(tmp_path / "checkpoint.pt"), []
    del content["data"]
    torch.save(content, tmp_path / "checkpoint.pt")
    assert train(Noisy(), 2, tmp_path, inform=said.append).history == train(Noisy(), 2).history
    assert "cannot be checked" in said[0]
    with pytest.raises(RetorchError, match="another set of training rows"):
        train(Noisy(1.0), 3, tmp_path)


def full_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def lose_random_state(patch, _):
    """For the checkpoint alone, and not for the review of the fit."""
    working = type("Working", (RandomStreams,), {"get": RandomStreams.get})
    patch.setattr("retorch.training.planning.probe.RandomStreams", working)
    patch.setattr(RandomStreams, "get", full_disk)


FAULTS = {
    "no space": lambda patch, _: patch.setattr(os, "fsync", full_disk),
    "pickle": lambda patch, optimizer: patch.setitem(optimizer.param_groups[0], "note", (each for each in ())),
    "OSError": lose_random_state,
}


@pytest.mark.parametrize("words", FAULTS)
@pytest.mark.parametrize("is_mended", [False, True])
def test_a_failed_write_costs_neither_the_fit_nor_the_last_checkpoint(words, is_mended, tmp_path, monkeypatch):
    def spoil(values, _, optimizer):
        if values[0] == 2:
            FAULTS[words](monkeypatch, optimizer)
        if values[0] == 4 and is_mended:
            monkeypatch.undo()
        return False, False

    said = []
    result = train(Noisy(), 4, tmp_path, after_epoch=spoil, inform=said.append)
    monkeypatch.undo()
    assert [words in each for each in said] == [True]
    warned = ["that of epoch 1" in note.text for note in result.notes if note.category == "checkpoint"]
    assert warned == ([] if is_mended else [True])
    assert len(torch.load(tmp_path / "checkpoint.pt")["history"]) == (4 if is_mended else 1)
    assert os.listdir(tmp_path) == ["checkpoint.pt"]
    assert train(Noisy(), 4, tmp_path).history == result.history
