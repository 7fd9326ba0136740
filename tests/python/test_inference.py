"""The parts of pt_mle() and pt_sample() that need no R."""

import numpy as np
import pytest
import torch

from retorch.graphs.replay import Replay
from retorch.inference.adaptation import metric_from
from retorch.inference.blocks import Blocks, find_labels, separates

EPSILON = np.finfo(float).eps


def draw_matrix(random):
    """Positive definite, with shuffled blocks that are full, chains or stars."""
    sizes = random.choice([1, 2, 3, 8, 30], random.integers(1, 25))
    labels = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    matrix = np.zeros((len(labels), len(labels)))
    for label, size in enumerate(sizes):
        rows, columns = np.indices((size, size))
        links = [rows > columns, rows == columns + 1, (columns == 0) & (rows > 0)][random.integers(3)]
        matrix[np.ix_(labels == label, labels == label)] = links * random.normal(size=(size, size))
    matrix += matrix.T
    return matrix + np.diag(abs(matrix).sum(1) + 1), labels


@pytest.mark.parametrize("seed", range(20))
def test_blocks_are_found_and_inverted(seed):
    matrix, expected = draw_matrix(np.random.default_rng(seed))
    labels = find_labels(len(matrix), lambda vector: (matrix @ vector)[None])
    assert ((labels[:, None] == labels) == (expected[:, None] == expected)).all()
    blocks = Blocks(labels, torch.from_numpy)
    compressed = (np.arange(blocks.width)[:, None] == blocks.positions) @ matrix
    inverse, logarithm = blocks.invert(torch.from_numpy(compressed)[None])
    vector = np.cos(np.arange(len(matrix)))
    np.testing.assert_allclose(blocks.times(inverse, torch.from_numpy(vector))[0], np.linalg.solve(matrix, vector))
    np.testing.assert_allclose(logarithm[0], np.linalg.slogdet(matrix)[1])


def test_many_blocks_take_few_products():
    partners, calls = np.arange(100_000) ^ 1, []

    def times(vector):
        calls.append(1)
        return (3 * vector + vector[partners])[None]

    labels = find_labels(len(partners), times)
    assert (labels == labels[partners]).all()
    assert labels.max() + 1 == 50_000
    assert len(calls) < 150


def test_a_weak_link_between_blocks_is_seen():
    matrix = np.diag([1e6, 1.0, 1.0])
    assert separates(np.arange(3), lambda vector: (matrix @ vector)[None], EPSILON)
    matrix[1, 2] = matrix[2, 1] = 1e-5
    assert not separates(np.arange(3), lambda vector: (matrix @ vector)[None], EPSILON)


def test_a_block_that_is_not_positive_definite_has_no_determinant_but_a_way_down():
    inverse, logarithm = Blocks(np.zeros(2, int), torch.from_numpy).invert(torch.tensor([[[1.0, 3.0], [3.0, 1.0]]]))
    assert logarithm.isnan().all()
    assert (torch.linalg.eigvalsh(inverse) > 0).all()


def test_the_metric_of_a_normal_density_follows_from_chains_that_have_yet_to_arrive():
    covariance = np.array([[1e-8, 0.99], [0.99, 1e8]])
    places = np.random.default_rng(0).normal(size=(40, 2)) @ np.linalg.cholesky(covariance).T * [30, 50] + 1
    root = metric_from(places, -places @ np.linalg.inv(covariance), np.ones(2))
    np.testing.assert_allclose(root @ root.T, covariance, rtol=1e-3)


@pytest.mark.parametrize("columns", [1, 3])
def test_a_matrix_that_a_batch_shares_is_one_product(columns):
    shared, batch = torch.randn(50, 4), torch.randn(9, 4, columns)
    function = torch.vmap(lambda each: (shared @ each).sin().T @ shared)
    replay = Replay(function, 0)
    replay(batch + 1, ())
    with torch.profiler.profile() as profile:
        found = replay(batch, ())
    torch.testing.assert_close(found, function(batch), atol=1e-4, rtol=1e-4)
    assert replay.lowered_calls == 1
    assert "aten::bmm" not in {each.name for each in profile.events()}
