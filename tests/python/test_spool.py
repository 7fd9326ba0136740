"""Rows in temporary files come back whole, mixed, and the same however they were cut."""

import shutil
from pathlib import Path

import pytest
import torch

from retorch.conditions import RetorchError
from retorch.training.data import spool
from retorch.training.data.batches import Batch, joined, some_rows
from retorch.training.data.datasets import Examples
from retorch.training.data.sources import Source
from retorch.training.distributed.world import World
from retorch.training.planning import scaling

ROWS = 1000
NUMBERS = torch.arange(ROWS)
WHOLE = Batch(
    (torch.stack([1e9 + NUMBERS.double().sin(), NUMBERS.double() // 900], 1),), NUMBERS, NUMBERS.double() // 300
)


@pytest.fixture
def spooled(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(spool, "BLOCK_BYTES", 32 * 128)

    def make(cuts=(), seed=1):
        made = spool.Spool(str(tmp_path_factory.mktemp("rows")), ROWS, seed)
        for start, stop in zip((0, *cuts), (*cuts, ROWS), strict=True):
            made.add(some_rows(WHOLE, slice(start, stop)))
        return made

    return make


def numbers_in(source, seed, epoch=0):
    return torch.cat([share.batch.target[: share.rows] for share in source.shares(seed, epoch)])


def test_a_pass_gives_each_row_once_and_whole_in_a_new_order(spooled):
    source = Source(spooled([10, 700]), 300)
    shares = list(source.shares(1))
    assert [share.rows for share in shares] == [300, 300, 300, 100]
    rows = joined([share.batch for share in shares])
    torch.testing.assert_close(some_rows(rows, rows.target.argsort()), WHOLE, rtol=0, atol=0)
    assert torch.equal(numbers_in(source, 1), rows.target)
    assert not torch.equal(numbers_in(source, 1, epoch=1), rows.target)


def test_each_batch_of_sorted_rows_is_a_fair_sample(spooled):
    means = torch.stack([share.batch.target.double().mean() for share in Source(spooled(), 100).shares(1)])
    assert (means - ROWS / 2).abs().max() < 4 * NUMBERS.double().std() / 10


def test_without_a_seed_rows_keep_their_order_and_the_sample_is_still_fair(spooled):
    table = spooled([1, 500], seed=None)
    assert torch.equal(numbers_in(Source(table, 64), None), NUMBERS)
    assert len(table.sample.target) < 200
    assert abs(table.sample.target.double().mean() - ROWS / 2) < 30


def test_the_cuts_change_nothing(spooled):
    one, other = spooled(), spooled([1, 2, 333, 999])
    assert one.checksums() == other.checksums()
    assert torch.equal(numbers_in(Source(one, 32), 5), numbers_in(Source(other, 32), 5))


def test_ranks_share_each_batch(spooled):
    table = spooled()
    own = [numbers_in(Source(table, 333, World(rank, 2)), 1) for rank in range(2)]
    assert torch.equal(torch.cat(own).sort().values, NUMBERS)


@pytest.mark.parametrize("seed", [1, None])
def test_scaling_by_blocks_is_that_of_all_rows(spooled, seed):
    by_blocks, at_once = (scaling.of_input(each, 0, None, True) for each in (spooled(seed=seed), Examples(WHOLE)))
    assert by_blocks.center == pytest.approx(at_once.center, abs=1e-6)
    assert by_blocks.scale == pytest.approx(at_once.scale, rel=1e-6)


def test_a_change_may_give_another_dtype(spooled):
    source = Source(spooled(), 64)
    source.settle_on(torch.device("cpu"), torch.bfloat16)
    assert source.first_batch().weights.dtype == torch.bfloat16
    assert sum(float(rows.weights.double().sum()) for rows in source.table.blocks()) == WHOLE.weights.sum()


def test_a_full_disk_and_a_shortened_file_are_errors(spooled, monkeypatch):
    table = spooled()
    Path(table._folder, "3-0").write_bytes(b"")
    with pytest.raises(RetorchError, match="were changed"):
        list(table.blocks())
    usage = shutil.disk_usage(".")._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(RetorchError, match="are free"):
        spooled()
