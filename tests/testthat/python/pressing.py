"""Presses Ctrl-C at a chosen point, by a real signal to this process."""

import contextlib
import signal
import sys

import torch

due = []


def press():
    signal.raise_signal(signal.SIGINT)


def swallowed():
    with contextlib.suppress(BaseException):
        press()


def swallowing(function):
    with contextlib.suppress(BaseException):
        function()


def replaced():
    try:
        press()
    except KeyboardInterrupt:
        raise ValueError("another error") from None


class Finalized:
    def __del__(self):
        press()


def finalized():
    Finalized()


def cleaning_up(function):
    try:
        press()
    finally:
        function()


class Careless(torch.nn.Linear):
    def forward(self, x):
        if due and self.training:
            due.pop()()
        return super().forward(x)


def in_training(function):
    due.append(function)


def at_call_of(name, module=""):
    """When a Python function of that name is next called, in a module whose name begins so."""

    def watch(frame, event, _):
        if event == "call" and frame.f_code.co_name == name and frame.f_globals["__name__"].startswith(module):
            sys.setprofile(None)
            press()

    sys.setprofile(watch)
