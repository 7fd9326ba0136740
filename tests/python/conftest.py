import pytest

from retorch import notices


@pytest.fixture(autouse=True)
def _nothing_has_been_said(monkeypatch):
    monkeypatch.setattr(notices, "_said", set())
    notices.take()
