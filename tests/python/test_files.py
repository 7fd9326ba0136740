"""Saving on a bad day: other writers, killed ones, protected and open files, and little memory."""

import errno
import os
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from retorch import notices
from retorch.bridge.wire import interrupts
from retorch.conditions import RetorchError
from retorch.doctor.children import HELPER
from retorch.rvalues import RFunction
from retorch.storage import drafts, files, objects
from retorch.training.checkpoints.checkpoint import Checkpoint
from retorch.training.distributed.world import SINGLE_PROCESS

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="only Windows cannot replace an open file")
off_windows = pytest.mark.skipif(sys.platform == "win32", reason="needs flock() and links")


def read(path):
    return files.read(str(path), None, trust=False)


def names_in(folder):
    return sorted(each.name for each in folder.iterdir())


def stuck_in(code):
    """A process that has run `code`, and waits. It needs no torch."""
    code = f"import sys; sys.path.insert(0, {HELPER!r})\n{code}\nprint(flush=True); input()"
    process = subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline()
    return process


def test_the_next_save_removes_the_draft_of_a_killed_writer(tmp_path):
    path = tmp_path / "m.pt"
    code = f"from retorch.storage import drafts; scope = drafts.replacing({str(path)!r}); scope.__enter__()"
    with stuck_in(code) as writer:
        writer.kill()
    assert names_in(tmp_path) == [".m.pt.draft"]
    files.write([1], str(path))
    assert (names_in(tmp_path), read(path)) == (["m.pt"], [1])


@off_windows
def test_writers_of_one_file_never_mix_their_bytes(tmp_path):
    path = tmp_path / "m.pt"

    def write_and_read(number):
        files.write(torch.full((50_000,), number), str(path))
        return len(torch.load(path).unique())

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, range(40))) == {1}
    assert names_in(tmp_path) == ["m.pt"]


@off_windows
def test_a_disk_without_locks_and_a_link_in_the_drafts_place_are_no_obstacle(tmp_path, monkeypatch):
    (tmp_path / "other").write_text("mine")
    (tmp_path / ".a.pt.draft").symlink_to(tmp_path / "other")
    files.write([1], str(tmp_path / "a.pt"))

    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    files.write([2], str(tmp_path / "b.pt"))
    assert (read(tmp_path / "a.pt"), read(tmp_path / "b.pt"), (tmp_path / "other").read_text()) == ([1], [2], "mine")
    assert names_in(tmp_path) == [".a.pt.draft", "a.pt", "b.pt", "other"]


def test_a_write_protected_file_is_not_replaced(tmp_path):
    path = tmp_path / "m.pt"
    files.write([1], str(path))
    path.chmod(0o444)
    with pytest.raises(RetorchError, match="write-protected"):
        files.write([2], str(path))
    assert (names_in(tmp_path), read(path)) == (["m.pt"], [1])


@pytest.mark.parametrize("name", ["m.pt", "m.safetensors"])
def test_what_cannot_be_opened_is_called_unreadable_and_not_damaged(name, tmp_path):
    # Root opens any file, but no folder.
    (tmp_path / name).mkdir()
    with pytest.raises(RetorchError, match="is unreadable"):
        read(tmp_path / name)


@on_windows
def test_an_open_file_is_waited_for_and_then_named(tmp_path, monkeypatch):
    path = tmp_path / "m.pt"
    files.write([1], str(path))
    threading.Timer(0.3, path.open("rb").close).start()
    files.write([2], str(path))
    monkeypatch.setattr(drafts, "PATIENCE_SECONDS", 0.1)
    with path.open("rb"), pytest.raises(RetorchError, match="another program has it open"):
        files.write([3], str(path))
    assert (names_in(tmp_path), read(path)) == (["m.pt"], [2])


def test_a_file_whose_tensors_are_in_use_can_be_replaced(tmp_path):
    path = str(tmp_path / "m.safetensors")
    files.write(torch.ones(3), path)
    loaded = read(path)
    files.write(torch.zeros(3), path)
    assert (loaded["tensor"].sum(), read(path)["tensor"].sum()) == (3, 0)


def test_a_checkpoint_folder_has_one_writer_until_it_ends_or_is_killed(tmp_path):
    def open_it():
        return Checkpoint(str(tmp_path), SINGLE_PROCESS, str)

    lock = f"import filelock; lock = filelock.FileLock({str(tmp_path / '.checkpoint.lock')!r}); lock.acquire()"
    (tmp_path / ".checkpoint.pt.123.draft").touch()
    with stuck_in(lock) as writer:
        with pytest.raises(RetorchError, match="Another fit") as caught:
            open_it()
        assert (caught.value.kind, (tmp_path / ".checkpoint.pt.123.draft").exists()) == ("file", True)
        writer.kill()
    first = open_it()
    with pytest.raises(RetorchError, match="Another fit"):
        open_it()
    first.close()
    assert not list(tmp_path.glob("*.draft"))
    open_it().close()


def test_an_interrupt_inside_torchs_writer_stays_an_interrupt():
    class Interrupted:
        writes = 0

        def write(self, data):
            self.writes += 1
            if self.writes == 5:
                raise KeyboardInterrupt
            return len(data)

        def flush(self):
            pass

    with pytest.raises(KeyboardInterrupt):
        try:
            torch.save([torch.ones(1000)] * 3, Interrupted())
        except RuntimeError as error:
            interrupts.raise_if_behind(error)
    interrupts.raise_if_behind(RuntimeError("any other"))


def test_safetensors_files_are_the_librarys(tmp_path):
    path = tmp_path / "m.safetensors"
    plain = {"b": torch.rand(2, 3), "é": torch.rand(()), "a": torch.rand(0, 2)}
    files.write(plain, str(path))
    assert path.read_bytes() == safetensors.torch.save(plain)
    base = torch.rand(1, 3000, 2000, generator=torch.Generator().manual_seed(1))
    odd = {"t": base.mT, "tied": base, "part": base[0, 1:4:2], "flag": base[0, 0] > 0.5, "half": base[0, 0].bfloat16()}
    files.write(odd, str(path))
    torch.testing.assert_close(safetensors.torch.load_file(path), odd, rtol=0, atol=0)
    with pytest.raises(RetorchError, match="cannot hold `s`"):
        files.write({"s": torch.eye(2).to_sparse()}, str(path))


def test_safetensors_are_written_without_a_whole_copy(tmp_path):
    largest = [0]

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor) and not func.is_view:
                largest[0] = max(largest[0], result.nbytes)
            return result

    view = torch.ones(4001, 4000)[1:].T
    with Sizes():
        objects.save(view[:1], str(tmp_path / "m.safetensors"), RFunction(print))
        tracemalloc.start()
        objects.save(view, str(tmp_path / "m.safetensors"), RFunction(print))
    in_python = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert os.path.getsize(tmp_path / "m.safetensors") > view.nbytes > 3 * (largest[0] + in_python)


@pytest.mark.parametrize(("version", "said"), [("2.9.1+cu126", 1), ("2.10.0", 0)])
def test_an_unsafe_loader_is_named_once(version, said, tmp_path, monkeypatch):
    for name in ("m.pt", "m.safetensors"):
        files.write(torch.ones(1), str(tmp_path / name))
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion(version))
    read(tmp_path / "m.safetensors")
    assert not notices.pending
    read(tmp_path / "m.pt"), read(tmp_path / "m.pt")
    assert ["not safe against a crafted" in text for text in notices.take()] == [True] * said
