"""Ranks that are Python scripts, so that the rendezvous is tried without R."""

import contextlib
import functools
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch
import torch.distributed as dist

from retorch import notices
from retorch.conditions import RetorchError
from retorch.devices import availability, selection
from retorch.doctor.children import HELPER
from retorch.training.distributed import launcher, loopback
from retorch.training.distributed import world as distributed

SUMMING = """
import pathlib, sys, torch
sys.path.insert(0, sys.argv[1])
from retorch.training.distributed import world as distributed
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


LISTENING = """
import os, pathlib, sys, psutil
sys.path.insert(0, sys.argv[1])
from retorch.training.distributed import loopback
loopback.confine_stores()
assert "torch" not in sys.modules
import torch.distributed as dist
addresses, stores = [], []
for method in ("env://", f"tcp://localhost:{sys.argv[3]}"):
    dist.init_process_group("gloo", method, rank=int(os.environ["RANK"]), world_size=2)
    if method == "env://":
        stores.append(dist.TCPStore("127.0.0.1", 0, is_master=True))
    addresses += [each.laddr.ip for each in psutil.Process().net_connections() if each.status == "LISTEN"]
    dist.barrier()
    dist.destroy_process_group()
pathlib.Path(sys.argv[2], os.environ["RANK"]).write_text(" ".join(addresses))
"""


def test_a_job_on_one_machine_listens_on_loopback_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "meant-for-a-cluster")
    command = [sys.executable, "-c", LISTENING, HELPER, str(tmp_path), str(launcher.free_port())]
    assert launcher.run(launcher.Job(command, 2, str(tmp_path), master_addr="unused.invalid")) is None
    first, second = ((tmp_path / rank).read_text().split() for rank in "01")
    if not first and sys.platform == "win32":
        pytest.skip("Wine lists no sockets")
    assert len(first) > len(second) > 0
    assert set(first + second) <= {"127.0.0.1", "::1"}


def test_stores_share_a_server_if_they_ask_to_and_a_port_in_use_is_refused(monkeypatch):
    monkeypatch.setattr(dist.TCPStore, "__init__", dist.TCPStore.__init__)
    loopback.confine_stores()
    store = functools.partial(dist.TCPStore, "127.0.0.1", launcher.free_port(), is_master=True)
    first = store(multi_tenant=True)
    first.set("key", "value")
    assert store(multi_tenant=True).get("key") == b"value"
    with pytest.raises(OSError, match="bind"):
        store()


def test_several_machines_keep_the_users_interfaces(monkeypatch):
    names = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")
    for name in names:
        monkeypatch.setenv(name, "eth7")
    several, one = (launcher._variables(launcher.Job([], 1, "", count, 0, "node.invalid"), 2, 1) for count in (2, 1))
    assert [several[name] for name in ("MASTER_ADDR", *names)] == ["node.invalid", "eth7", "eth7"]
    assert one["NCCL_SOCKET_IFNAME"] == "=" + one["GLOO_SOCKET_IFNAME"]
    assert "127.0.0.1" in [each.address for each in psutil.net_if_addrs()[one["GLOO_SOCKET_IFNAME"]]]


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
