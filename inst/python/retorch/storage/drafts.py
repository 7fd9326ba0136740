"""Replaces a file whole or not at all, through a draft beside it.

A file has one draft, under a fixed name, which its writer locks. So two writers take turns, and the next one removes
what a killed one has left, without listing a folder that may be large.
"""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from retorch.conditions import RetorchError

# On Windows, virus scanners and OneDrive hold a new file open for a moment.
PATIENCE_SECONDS = 3.0
_UNCHANGED = "An earlier file is unchanged."


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    # Through a link, to the file that it names.
    target = Path(os.path.realpath(path))
    try:
        check_unprotected(target)
        with _new_draft(target) as file:
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
                if target.exists():
                    shutil.copymode(target, file.name)
                _put_in_place(file, target)
            except BaseException:
                _discard(file)
                raise
    except (OSError, RuntimeError) as error:
        # PyTorch's writer turns a full disk into an error of its own.
        reason = getattr(error, "strerror", None) or getattr(error.__context__, "strerror", None)
        if not reason:
            raise
        hints = [_UNCHANGED] * os.path.exists(target)
        raise RetorchError("file", f"Cannot write {path}: {reason.lower().rstrip('.')}.", *hints) from None


def check_unprotected(target: Path) -> None:
    """A rename asks only the folder for permission. Root may write anything, but is held to the mark too."""
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        hint = "Choose another path, or lift the protection with `Sys.chmod()`."
        raise RetorchError("file", f"Cannot write {target}: it is write-protected.", hint)


def remove_numbered(target: Path) -> None:
    """Those named by process, as on a disk without locks. Only for one who knows that no other is writing."""
    for draft in target.parent.glob(f".{glob.escape(target.name)}.*.draft"):
        with contextlib.suppress(OSError):
            draft.unlink()


def _draft_of(target: Path, mark: str = "") -> Path:
    # A name may have 255 bytes, and a letter takes up to four.
    return target.with_name(f".{target.name[:55]}{mark}.draft")


def _numbered_draft(target: Path) -> BinaryIO:
    return _draft_of(target, f".{os.getpid()}").open("wb")


if sys.platform == "win32":
    import time

    # There an open file cannot be removed or renamed, which is lock enough.

    def _new_draft(target: Path) -> BinaryIO:
        try:
            _draft_of(target).unlink(missing_ok=True)
            return _draft_of(target).open("xb")
        except (PermissionError, FileExistsError):
            return _numbered_draft(target)

    def _put_in_place(file: BinaryIO, target: Path) -> None:
        file.close()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                return os.replace(file.name, target)
            except PermissionError:
                if time.monotonic() > deadline:
                    message = f"Cannot write {target}: another program has it open."
                    raise RetorchError("file", message, "Close it there, or choose another path.", _UNCHANGED) from None
                time.sleep(0.05)

    def _discard(file: BinaryIO) -> None:
        with contextlib.suppress(OSError):
            file.close()
        with contextlib.suppress(OSError):
            os.unlink(file.name)

else:
    import fcntl

    def _new_draft(target: Path) -> BinaryIO:
        draft = _draft_of(target)
        while True:
            is_new = not os.path.lexists(draft)
            try:
                # One that is there is never written, since it may be a link. NFS locks only what is open for writing.
                file = draft.open("xb") if is_new else open(draft, "r+b", opener=_without_following)  # noqa: SIM115
            except (FileExistsError, FileNotFoundError):
                if draft.parent.exists():
                    continue
                raise
            except OSError:
                return _numbered_draft(target)
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
                # The one before may have renamed or removed it meanwhile.
                if is_new and _is_in_place(file):
                    return file
                if _is_in_place(file):
                    draft.unlink()
            except OSError:  # a disk without locks, or another user's draft
                if is_new:
                    _discard(file)
                file.close()
                return _numbered_draft(target)
            file.close()

    def _without_following(path: str, flags: int) -> int:
        return os.open(path, flags | os.O_NOFOLLOW)

    def _is_in_place(file: BinaryIO) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return os.path.samestat(os.fstat(file.fileno()), os.lstat(file.name))
        return False

    def _put_in_place(file: BinaryIO, target: Path) -> None:
        os.replace(file.name, target)

    def _discard(file: BinaryIO) -> None:
        with contextlib.suppress(OSError):
            if _is_in_place(file):
                os.unlink(file.name)
