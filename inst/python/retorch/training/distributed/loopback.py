"""Keeps a job that runs on one machine from listening beyond it. Importing this module does not import torch.

PyTorch's store listens on every interface, whatever host it is given, unless it is handed a socket.
"""

from __future__ import annotations

import functools
import importlib.abc
import importlib.machinery
import importlib.metadata
import importlib.util
import ipaddress
import socket
import sys
from types import ModuleType
from typing import Any

_HOME = "torch.distributed"
_INTERFACES = {"darwin": "lo0", "win32": "Loopback Pseudo-Interface 1"}
ADDRESS = "127.0.0.1"


def is_loopback(host: str) -> bool:
    """As it is written. A machine's own name often resolves to loopback there, though others reach it by that name."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def has_only_libuv() -> bool:
    """Until then the other kind of store is the one that Windows has, and that takes a socket in every release."""
    return [int(part) for part in importlib.metadata.version("torch").split(".")[:2]] >= [2, 16]


def variables() -> dict[str, str]:
    """Without them, gloo, NCCL and TensorPipe each choose an address that other machines can reach."""
    name = _interface()
    return {"GLOO_SOCKET_IFNAME": name, "TP_SOCKET_IFNAME": name, "NCCL_SOCKET_IFNAME": f"={name}"}


def _interface() -> str:
    usual = _INTERFACES.get(sys.platform, "lo")
    if not importlib.util.find_spec("psutil"):
        return usual
    interfaces = importlib.import_module("psutil").net_if_addrs().items()
    return next((str(name) for name, held in interfaces if any(each.address == ADDRESS for each in held)), usual)


def confine_stores() -> None:
    """From now on, a store of this process whose host is loopback listens there alone, whoever makes it."""
    if _HOME in sys.modules:
        _confine(sys.modules[_HOME])
    else:
        sys.meta_path.insert(0, _OnImport())


class _OnImport(importlib.abc.MetaPathFinder):
    """The script decides when torch is imported, since it may have variables to set first."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, *_, **__) if name == _HOME else None
        if spec:
            loader: Any = spec.loader
            run = loader.exec_module

            def run_and_confine(module: ModuleType) -> None:
                run(module)
                _confine(module)

            loader.exec_module = run_and_confine
        return spec


def _confine(distributed: ModuleType) -> None:
    if not distributed.is_available():
        return
    original = distributed.TCPStore.__init__

    @functools.wraps(original)
    def initialize(
        self: object,
        host_name: str,
        port: int,
        world_size: Any = None,
        is_master: bool = False,
        *more: Any,
        **named: Any,
    ) -> None:
        # A client on Windows would try "localhost" over IPv6 until its time is up.
        host_name = ADDRESS if host_name.lower() == "localhost" else host_name
        if is_master and is_loopback(host_name) and named.get("master_listen_fd") is None:
            named["use_libuv"] = has_only_libuv()
            family = socket.AF_INET6 if ":" in host_name else socket.AF_INET
            try:
                listener = socket.create_server((host_name, port), family=family)
            except OSError as taken:
                # Stores of one process may share a server, which then needs no socket. No new server can start on -1.
                try:
                    original(self, host_name, port, world_size, is_master, *more, **named | {"master_listen_fd": -1})
                except RuntimeError:
                    raise taken from None
                return
            port, named["master_listen_fd"] = listener.getsockname()[1], listener.detach()
        original(self, host_name, port, world_size, is_master, *more, **named)

    distributed.TCPStore.__init__ = initialize
