"""What the user should be told once. R shows each as a message when the call is over."""

from __future__ import annotations

pending: list[str] = []
_said: set[str] = set()


def say_once(text: str) -> None:
    if text not in _said:
        _said.add(text)
        pending.append(text)


def take() -> list[str]:
    taken, pending[:] = list(pending), []
    return taken
