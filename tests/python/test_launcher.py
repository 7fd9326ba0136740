"""Ranks that are Python scripts, so that the rendezvous is tried without R."""

import contextlib
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch

from retorch import notices
from retorch.conditions import RetorchError
from retorch.devices import availability, selection
from retorch.doctor.children import HELPER
from retorch.training import distributed, launcher

SUMMING = """
import pathlib, sys, torch
sys.path.insert(0, sys.argv[1])
from retorch.training import distributed
world, device = distributed.join("cpu")
model = torch.nn.Linear(1, 1, bias=False)
shared = world.wrap(model, device)
shared(torch.tensor([[world.rank + 1.0]])).sum().backward()
ranks = world.all_gather(world.rank)
pathlib.Path(sys.argv[2], str(world.rank)).write_text(f"{ranks} {model.weight.grad.item():.3f}")
distributed.leave()
"""


def test_machines_with_different_numbers_of_ranks_meet_and_average_gradients(tmp_path):
    command, port = [sys.executable, "-c", SUMMING, HELPER, str(tmp_path)], launcher.free_port()
    jobs = [launcher.Job(command, nproc, str(tmp_path), 2, node, master_port=port) for node, nproc in enumerate((1, 2))]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(launcher.run, jobs)) == [None, None]
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == dict.fromkeys("012", "[0, 1, 2] 2.000")


@pytest.mark.parametrize(("status", "words"), [(3, "status 3"), (0, "without calling `pt_fit()`")])
def test_a_rank_that_fails_or_leaves_ends_the_others_and_their_children(status, words, tmp_path):
    code = f"""
import os, pathlib, subprocess, sys, time
mark = pathlib.Path({str(tmp_path)!r}, "joined-0")
if os.environ["RANK"] == "0":
    worker = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
    mark.with_suffix(".new").write_text(f"{{os.getpid()}} {{worker.pid}}")
    mark.with_suffix(".new").rename(mark), time.sleep(100)
while not mark.exists(): time.sleep(0.01)
raise SystemExit({status})
"""
    began = time.monotonic()
    failure = launcher.run(launcher.Job([sys.executable, "-c", code], 2, str(tmp_path)))
    assert (failure.rank, words in failure.message, time.monotonic() - began < 60) == (1, True, True)
    for pid in (tmp_path / "joined-0").read_text().split():
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(int(pid))
            psutil.wait_procs([process], 0.3)
            assert process.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(("system", "interface"), [("win32", None), ("darwin", "lo0"), ("linux", "lo")])
def test_the_loopback_interface_is_the_systems_own(system, interface, monkeypatch):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    monkeypatch.setattr(sys, "platform", system)
    assert launcher._variables(launcher.Job([], 2, ""), 2, 1).get("GLOO_SOCKET_IFNAME") == interface


@pytest.fixture
def launched(monkeypatch):
    """The backends that were asked for."""
    backends = []
    variables = {"TORCHELASTIC_RUN_ID": "1", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "1"}
    monkeypatch.setattr(os, "environ", {**os.environ, **variables})
    monkeypatch.setattr(distributed.dist, "init_process_group", backends.append)
    monkeypatch.setattr(distributed.dist, "get_rank", lambda: 1)
    monkeypatch.setattr(distributed.dist, "get_world_size", lambda: 2)
    return backends


def pretend(monkeypatch, device_type):
    monkeypatch.setattr(selection, "resolve", lambda _: torch.device(device_type, 0))
    monkeypatch.setattr(availability, "count", lambda name: 2 * (name == device_type))


@pytest.mark.parametrize("device_type", ["mps", "xpu"])
def test_a_gpu_without_collectives_is_passed_over_aloud_or_refused(device_type, launched, monkeypatch):
    pretend(monkeypatch, device_type)
    distributed.check_platform(is_alone=False)
    assert f"on {device_type}, so they will use the CPU" in notices.take()[0]
    assert distributed.join("auto")[1] == selection.CPU
    with pytest.raises(RetorchError, match="cannot train together"):
        distributed.join(device_type)
    os.environ["WORLD_SIZE"] = "1"
    assert distributed.join("auto") == (distributed.SINGLE_PROCESS, torch.device(device_type, 0))


def test_cards_without_nccl_use_gloo(launched, monkeypatch):
    pretend(monkeypatch, "cuda")
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(distributed.dist, "is_nccl_available", lambda: False)
    distributed.check_platform(is_alone=False)
    assert "Linux and WSL have NCCL" in notices.take()[0]
    assert (distributed.join("auto")[1], launched) == (torch.device("cuda", 1), ["gloo"])
