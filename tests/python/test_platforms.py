"""What differs between systems and between kinds of GPU. The GPUs here are mocks."""

import contextlib
import sys
import time
import types

import numpy as np
import psutil
import pytest
import torch

from retorch import host, libraries, notices
from retorch.bridge.wire import results
from retorch.devices import availability, inventory
from retorch.doctor import children, gather, machine
from retorch.doctor.snapshot import Python
from retorch.errors import advice
from retorch.graphs import ambient
from retorch.memory import collector, gauges
from retorch.tensors import to_r
from retorch.training.loop import stepper

CPU = torch.device("cpu")


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.int16, torch.uint8])
def test_integers_reach_r_as_the_one_type_that_reticulate_reads_as_integer(dtype):
    assert to_r.array(torch.ones(2, dtype=dtype)).dtype.char == "i"


@pytest.mark.parametrize("value", [[1, 2], np.ones(2, np.int32), np.ones(2, np.int64)])
def test_so_do_those_of_lists_and_numpy(value):
    written = results.write(value)
    arrays = [each for each in (written if isinstance(written, tuple) else [written]) if isinstance(each, np.ndarray)]
    assert [each.dtype.char for each in arrays] == ["i"]


@pytest.fixture
def off_glibc(monkeypatch):
    monkeypatch.setattr(gauges.ctypes, "CDLL", lambda _: object())
    monkeypatch.setattr(host, "_from_proc", lambda *_: None)
    gauges._host_heap.cache_clear()
    yield
    gauges._host_heap.cache_clear()


def test_the_gauge_sees_an_autograd_graph_off_glibc(off_glibc):
    weight = torch.ones(1, requires_grad=True)
    before = gauges.in_use(CPU)
    loss = (weight * torch.ones(50_000_000)).sum()
    assert gauges.in_use(CPU) - before > 150e6
    del loss
    free, total = inventory.memory(CPU)
    assert 0 < free < total == psutil.virtual_memory().total


def test_a_collector_that_is_blind_without_psutil_says_so(off_glibc, monkeypatch):
    monkeypatch.setattr(host, "psutil", lambda: None)
    collector.collect_everything()
    assert "Without the Python package psutil" in notices.take()[0]


@pytest.mark.parametrize(("is_windows", "held", "said"), [(True, 9, 1), (True, 2, 0), (False, 9, 0)])
def test_a_card_that_spills_is_noticed_where_the_driver_does_that(is_windows, held, said, monkeypatch):
    monkeypatch.setattr(host, "has_windows_driver", lambda: is_windows)
    monkeypatch.setattr(inventory, "memory", lambda _: (max(8 - held, 0) * 2**30, 8 * 2**30))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: held * 2**30)
    collector._notice_trouble(torch.device("cuda", 1), collector._Account(0, 0))
    assert ["set_per_process_memory_fraction(0.9, 1)" in text for text in notices.take()] == [True] * said


def test_a_child_that_overruns_is_ended_with_its_own_children():
    sleeper = "import time; time.sleep(100)"
    code = f"import subprocess, sys; print(subprocess.Popen([sys.executable, '-c', {sleeper!r}]).pid, flush=True)"
    began = time.monotonic()
    status, output = children.run([sys.executable, "-c", f"{code}; {sleeper}"], 3)
    assert (status, time.monotonic() - began < 30) == (None, True)
    with contextlib.suppress(psutil.NoSuchProcess):
        grandchild = psutil.Process(int(output))
        psutil.wait_procs([grandchild], 0.5)
        assert grandchild.status() == psutil.STATUS_ZOMBIE


def test_a_child_gives_its_status_and_words_and_a_missing_one_is_no_crash():
    code = "import sys; sys.stderr.buffer.write('é'.encode()); sys.exit(3)"
    assert children.run([sys.executable, "-c", code], 60) == (3, "é")
    assert children.run(["no-such-program"], 60).status == 127
    assert not gather.driver(60).hung


def test_the_probe_proves_this_python_and_sees_its_libraries(tmp_path):
    challenge, record = tmp_path / "é challenge.json", str(tmp_path / "é record.json")
    challenge.write_text(
        '{"left": [[1, 2], [3, 4], [5, 6], [7, 8]], "right": [[1], [1]], "product": [[3], [7], [11], [15]]}'
    )
    command = children.python_command(sys.executable, "probe", str(challenge), record)
    probe = gather._probe(command, record, 300, None)
    # A CUDA build on a machine without a driver proves the CPU.
    assert (probe.stage, probe.problem, probe.failure(), probe.torch) == ("done", "", None, torch.__version__)
    assert probe.proofs
    assert probe.libraries
    assert any("torch_cpu" in path for path in libraries.loaded())


def test_environments_are_found_where_r_keeps_them(tmp_path):
    root = tmp_path / "OneDrive" / "Documents" / ".virtualenvs"
    site = root / "mine" / ("Lib" if sys.platform == "win32" else "lib/python3.12") / "site-packages" / "torch"
    site.mkdir(parents=True)
    (site / "version.py").write_text("__version__ = '2.9.0+cu130'\ncuda = '13.0'\n")
    (root / "mine" / "python.exe").touch()
    python = Python()
    machine.describe_python(python, [str(root)])
    assert ("2.9.0+cu130", "13.0") in [(each.torch, each.cuda) for each in python.others]


def test_a_trace_knows_of_autocast_on_mps():
    plain = ambient.current()
    torch.set_autocast_enabled("mps", True)
    try:
        assert (plain.autocast, list(dict(ambient.current().autocast))) == ((), ["mps"])
    finally:
        torch.set_autocast_enabled("mps", False)


def test_an_operator_without_a_kernel_has_a_kind_and_a_cure():
    text = "The operator 'aten::linalg_lu_solve.out' is not currently implemented for the MPS device. If you want"
    error = advice.explain(NotImplementedError(text))
    assert error.r_classes()[:2] == ["retorch_error_unsupported_operator", "retorch_error_device"]
    assert "`linalg_lu_solve` on mps" in error.message
    assert 'Sys.setenv(PYTORCH_ENABLE_MPS_FALLBACK = "1")' in error.hints[-1]


def test_mps_is_in_use_only_once_it_holds_something(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(availability, "_problems", {})
    seen = []
    for is_asked, held in ((False, 8), (True, 0), (True, 8)):
        monkeypatch.setattr(torch.mps, "current_allocated_memory", lambda held=held: held)
        assert not is_asked or availability.why_unavailable("mps") is None
        seen.append(torch.device("mps", 0) in inventory.in_use())
    assert seen == [False, False, True]


def test_an_intel_card_says_whether_it_has_doubles(monkeypatch):
    monkeypatch.setattr(torch.xpu, "get_device_properties", lambda card: types.SimpleNamespace(has_fp64=card.index))
    assert [availability.has_float64.__wrapped__(torch.device("xpu", i)) for i in (0, 1)] == [False, True]


def test_mixed_precision_asks_the_card_that_trains(monkeypatch):
    current = [0]

    @contextlib.contextmanager
    def switch(card):
        current[0] = card.index
        yield
        current[0] = 0

    monkeypatch.setattr(torch.cuda, "device", switch)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: current[0] == 0)
    assert [stepper.autocast_for("mixed", torch.device("cuda", i)) for i in (0, 1)] == [torch.bfloat16, torch.float16]


def test_linuxs_cure_for_the_driver_is_not_given_on_windows(monkeypatch):
    hints = []
    for is_windows in (False, True):
        monkeypatch.setattr(host, "has_windows_driver", lambda is_windows=is_windows: is_windows)
        hints.append(advice.explain(RuntimeError("CUDA unknown error - this may be due to")).hints[0])
    assert ["sudo" in hint for hint in hints] == [True, False]
