"""Which levels are spelt alike."""

import pytest

from retorch.training.data.coding import spelling


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Z\u00fcrich", "ZU\u0308RICH"),
        ("a b", "\ufeffa\u00a0 b "),
        ("\uff21", "a"),
        ("1e+05", "100000"),
        ("1,5", "1.5"),
    ],
)
def test_alike(one, other):
    assert spelling(one) == spelling(other)


@pytest.mark.parametrize(("one", "other"), [("Z\u00fcrich", "Zurich"), ("007", "7"), ("1.10", "1.1"), ("1,000", "1")])
def test_different(one, other):
    assert spelling(one) != spelling(other)
