"""Starts this machine's ranks for pt_launch(), with the variables that torchrun would give them.

torchrun itself cannot start on Windows, since its store insists on libuv, which those builds lack.
"""

from __future__ import annotations

import contextlib
import datetime
import importlib
import json
import os
import signal
import socket
import sys
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from retorch import processes
from retorch.training.distributed import loopback

_MEETING = datetime.timedelta(minutes=10)


@dataclass
class Job:
    command: list[str]
    nproc: int
    folder: str  # where a rank notes that it has joined
    nnodes: int = 1
    node_rank: int = 0
    master_addr: str = loopback.ADDRESS
    master_port: int | None = None


class Failure(NamedTuple):
    rank: int
    message: str


def main(job_file: str) -> None:
    # That is how R's supervisor asks, and the ranks have to be ended too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    loopback.confine_stores()
    if failure := run(Job(**json.loads(Path(job_file).read_text(encoding="utf-8")))):
        Path(job_file).with_name("verdict.json").write_text(json.dumps(failure._asdict()))
        sys.exit(1)


def run(job: Job) -> Failure | None:
    """Ends all ranks as soon as one fails."""
    counts, port = _meet(job) if job.nnodes > 1 else ([job.nproc], job.master_port or free_port())
    first, shared = sum(counts[: job.node_rank]), _variables(job, sum(counts), port)
    with contextlib.ExitStack() as stack:
        ranks = {}
        for local in range(job.nproc):
            own = {"RANK": str(first + local), "ROLE_RANK": str(first + local), "LOCAL_RANK": str(local)}
            ranks[first + local] = stack.enter_context(processes.running(job.command, env={**shared, **own}))
        while True:
            statuses = {rank: process.poll() for rank, process in ranks.items()}
            if failure := _failure_among(statuses, Path(job.folder)):
                return failure
            if None not in statuses.values():
                return None
            time.sleep(0.05)


def _failure_among(statuses: dict[int, int | None], folder: Path) -> Failure | None:
    for rank, status in statuses.items():
        if status:
            return Failure(rank, f"It ended with the status {status}, and no R error.")
    # A rank that has called pt_fit() would wait for ever for one that has ended without it.
    joined = {rank for rank in statuses if (folder / f"joined-{rank}").exists()}
    for rank, status in statuses.items():
        if status == 0 and joined and rank not in joined:
            return Failure(rank, "It ended without calling `pt_fit()`, which every rank must call.")
    return None


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind((loopback.ADDRESS, 0))
        return int(listener.getsockname()[1])


def _meet(job: Job) -> tuple[list[int], int]:
    """How many ranks each machine has, and the port at which rank 0 will listen."""
    is_host = job.node_rank == 0
    store = importlib.import_module("torch.distributed").TCPStore(
        job.master_addr, job.master_port or 29500, job.nnodes, is_host, _MEETING, use_libuv=loopback.has_only_libuv()
    )
    store.set(f"nproc {job.node_rank}", str(job.nproc))
    if is_host:
        store.set("port", str(free_port()))
    found = [int(store.get(f"nproc {node}")) for node in range(job.nnodes)], int(store.get("port"))
    # The store goes with its host.
    if is_host:
        store.wait([f"has read {node}" for node in range(1, job.nnodes)])
    else:
        store.set(f"has read {job.node_rank}", "yes")
    return found


def _variables(job: Job, world_size: int, port: int) -> dict[str, str]:
    defaults = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
    if sys.platform == "win32" and not loopback.has_only_libuv():
        defaults["USE_LIBUV"] = "0"
    address = job.master_addr if job.nnodes > 1 else loopback.ADDRESS
    fixed = {
        # They overrule the user's, which are meant for jobs on several machines.
        **(loopback.variables() if loopback.is_loopback(address) else {}),
        "MASTER_ADDR": address,
        "MASTER_PORT": port,
        "WORLD_SIZE": world_size,
        "ROLE_WORLD_SIZE": world_size,
        "LOCAL_WORLD_SIZE": job.nproc,
        "GROUP_RANK": job.node_rank,
        "GROUP_WORLD_SIZE": job.nnodes,
        "TORCHELASTIC_RUN_ID": uuid.uuid4(),
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_USE_AGENT_STORE": False,
    }
    return defaults | dict(os.environ) | {name: str(value) for name, value in fixed.items()}
