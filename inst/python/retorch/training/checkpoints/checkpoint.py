"""All that a fit needs to go on as if it had not stopped, in one file that is replaced whole."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import filelock

from retorch import notices, shells
from retorch.bridge.wire import interrupts
from retorch.conditions import RetorchError
from retorch.devices.selection import CPU
from retorch.errors.classify import essence
from retorch.storage import drafts, files, provenance
from retorch.training import records
from retorch.training.checkpoints import fingerprints, identity, versions
from retorch.training.checkpoints.fields import Fields
from retorch.training.config import Config, Data, Note
from retorch.training.data.random_state import RandomStreams
from retorch.training.distributed.world import World
from retorch.training.loop.epochs import Loop
from retorch.training.pipeline import Pipeline

T = TypeVar("T")

FILE = "checkpoint.pt"
_LOCK = ".checkpoint.lock"
_CURE = "To resume, use data that gives the same rows for the same random numbers each time that it is read."


class Checkpoint:
    def __init__(self, folder: str, world: World, r_random_state: Callable[..., Any]) -> None:
        """`r_random_state` gives R's as text, or sets it."""
        self._path, self._world, self._r_random_state = Path(folder, FILE), world, r_random_state
        self._lock = filelock.FileLock(Path(folder, _LOCK), timeout=0, thread_local=False)
        # Rank 0 alone has the file, so the ranks need no shared disk.
        try:
            self.found = world.broadcast(self._read)
        except BaseException:
            self.close()
            raise
        self._constant: dict[str, Any] = {"reads_as": self.found["reads_as"] if self.found else versions.READS_AS}
        self._saved_epoch = len(self.found["history"]) if self.found else 0
        self._failure: str | None = None

    def close(self) -> None:
        if self._lock.is_locked:
            with contextlib.suppress(OSError):
                Path(self._lock.lock_file).unlink()
            self._lock.release()

    def _become_the_writer(self) -> None:
        """The system holds the lock for this process, and so lifts it however the process ends."""
        folder = self._path.parent
        try:
            self._lock.acquire()
        except filelock.Timeout:
            message = f"Another fit is writing its checkpoints to {folder}."
            raise RetorchError("file", message, "Wait until it has ended, or choose another folder.") from None
        except (NotImplementedError, OSError):
            notices.say_once(f"The folder {folder} cannot be locked, so take care that no other fit writes to it.")
        else:
            drafts.remove_numbered(self._path)

    def _read(self) -> dict[str, Any] | None:
        self._become_the_writer()
        if not self._path.exists():
            return None
        found = files.read(str(self._path), CPU, trust=False)
        if files.format_of(found, str(self._path)) != "checkpoint":
            raise RetorchError("file", f"{self._path} is not a checkpoint of `pt_fit()`.", "Choose another folder.")
        return versions.migrated(found)

    def pipeline(self, data: Data, config: Config) -> Pipeline | None:
        if not self.found:
            return None
        stored = self.found["pipeline"]
        return records.read(Pipeline, stored) if stored else versions.pipeline_of_version_1(data, config)

    def respell(self, digests: dict[str | None, str | None]) -> None:
        """An older checkpoint has its digests of R code as R's options OutDec and scipen made them."""
        known = self.found["identity"] if self.found else {}
        for stored in (known.get("model's code"), *map(known.get("loss", {}).get, ("code", "constants"))):
            if stored:
                stored[0] = digests.get(stored[0], stored[0])

    def check(self, known: dict[str, Any]) -> None:
        for what, now in known.items() if self.found else ():
            assert self.found
            if (shown := identity.difference(self.found["identity"].get(what, now), now)) is not None:
                raise self._refusal(f"is of another {what}{shown}")

    def _refusal(self, problem: str, *hints: str) -> RetorchError:
        load = f"pt_load({shells.r_text(self._path.as_posix())}, into = model)"
        cure = f"Choose another folder. To start from its weights, use `{load}`."
        return RetorchError("file", f"The checkpoint in {self._path.parent} {problem}.", *hints, cure)

    def identify_data(self, loop: Loop) -> None:
        """Reads data that is not in memory, once. After an epoch, a stream that cannot repeat has nothing to lose."""
        if "data" not in self._constant:
            self._constant["data"] = self._read_data(loop)
            if (reason := self._constant["data"].get("unknown")) and self._world.is_main_process:
                loop.config.inform(f"The checkpoint will keep the weights, but cannot be resumed: {reason}. {_CURE}")

    def _read_data(self, loop: Loop) -> dict[str, Any]:
        """The digests of each side, over all ranks; or under "unknown" why there are none."""
        own = {}
        for side, source in (("training", loop.training), ("validation", loop.validation)):
            try:
                if source is not None and source.table is None:
                    own[side] = fingerprints.of_source(source, self._streams)
            except Exception as error:
                own["unknown"] = f"the {side} data cannot be told from other data ({_reason(error)})"
                break
        ranks = self._world.all_gather(own)
        unknown = next((each["unknown"] for each in ranks if "unknown" in each), None)
        return (
            {"unknown": unknown} if unknown else {side: sorted({each.get(side, "") for each in ranks}) for side in own}
        )

    def _check_data(self, loop: Loop, then: dict[str, Any] | None) -> None:
        if then is None:
            is_read = any(each is not None and each.table is None for each in (loop.training, loop.validation))
            if is_read and self._world.is_main_process:
                loop.config.inform("An older retorch wrote this checkpoint, so its data set cannot be checked.")
            return
        now = then if "unknown" in then else self._read_data(loop)
        if "unknown" in now:
            raise self._refusal(f"cannot be resumed: {now['unknown']}", _CURE)
        for side in now:
            if now[side] != then.get(side):
                hint = "All that the data gives counts, and so do a DataLoader's batch size and sampler."
                raise self._refusal(f"is of another set of {side} rows", hint)
        self._constant["data"] = now

    def save(self, loop: Loop) -> None:
        """A failure on any rank costs this checkpoint alone, and the next epoch tries again."""
        states = self._world.all_gather(_or_reason(self._streams.get))
        if not self._world.is_main_process:
            return
        failure = next((each for each in states if isinstance(each, str)), None)
        failure = failure or _or_reason(lambda: self._write(loop, states))
        if failure and not self._failure:
            loop.config.inform(f"Epoch {len(loop.history)} has no checkpoint, and the fit goes on. {failure}.")
        self._failure = failure
        self._saved_epoch = self._saved_epoch if failure else len(loop.history)

    def notes(self) -> list[Note]:
        if not self._failure:
            return []
        is_kept = self._saved_epoch and os.path.exists(self._path)
        kept = f"The folder has that of epoch {self._saved_epoch}" if is_kept else "The folder has none"
        text = f"The last checkpoint was not written. {self._failure}. {kept}, so keep this fit with `pt_save()`."
        return [Note(text, "checkpoint")]

    def _write(self, loop: Loop, random_states: list[Any]) -> None:
        content = {
            **self._constant,
            **{name: part.state_dict() for name, part in _stateful(loop).items()},
            "weights": provenance.state_dict(loop.stepper.model),
            "fields": self._fields.changed(),
            "seed": loop.seed,
            "history": loop.history,
            "steps": loop.steps_done,
            "best": loop.best_weights,
            "best_of_loss": loop.best_loss_weights,
            "random": random_states,
            "most_rows": loop.stepper.most_rows,
        }
        files.write(files.with_format("checkpoint", content), str(self._path))

    def resume(self, loop: Loop, known: dict[str, Any], pipeline: Pipeline, fields: Fields) -> None:
        """Takes up the run that was found, if any, and has `loop` save from now on."""
        self.check(known)
        self._constant |= {"identity": known, "pipeline": records.write(pipeline), "settings": fields.summaries}
        self._fields = fields
        data = [each.data for each in (loop.training, loop.validation) if each is not None]
        self._streams = RandomStreams(loop.stepper.device, data, self._r_random_state)
        found, self.found, loop.identify_data, loop.save = self.found, None, self.identify_data, self.save
        if found is None:
            return
        if name := fields.differing(found.get("settings", {}), found.get("fields", {})):
            raise self._refusal(f"is of a model with another `{name}`", "If that is drawn at random, set a seed first.")
        self._check_data(loop, found.get("data"))
        fields.restore(found.get("fields", {}), loop.stepper.device)
        if "loss" not in found:
            versions.add_loss_parameters(found["optimizer"], loop.stepper.optimizer)
        loop.stepper.model.load_state_dict(found["weights"])
        for name, part in _stateful(loop).items():
            if name in found:
                part.load_state_dict(found[name])
        loop.history, loop.stepper.most_rows = found["history"], found["most_rows"]
        loop.steps_done = found.get("steps") or len(loop.history) * (loop.steps.count() or 0)
        loop.best_weights, loop.best_loss_weights = found["best"], found["best_of_loss"]
        for row in loop.history:
            loop.monitor.is_best(row)
        if self._world.rank < len(found["random"]):
            self._streams.set(found["random"][self._world.rank])


def _or_reason(attempt: Callable[[], T]) -> T | str:
    try:
        return attempt()
    except Exception as error:
        return _reason(error)


def _reason(error: Exception) -> str:
    interrupts.raise_if_behind(error)
    text = essence(str(error)).partition("\n")[0].rstrip(".")
    return text if isinstance(error, RetorchError | fingerprints.UnknowableError) else f"{type(error).__name__}: {text}"


def _stateful(loop: Loop) -> dict[str, Any]:
    stepper = loop.stepper
    parts = {
        "loss": stepper.objective.modules,
        "optimizer": stepper.optimizer,
        "scheduler": loop.schedule.scheduler,
        "scaler": stepper.scaler,
        "average": stepper.average,
    }
    return {name: part for name, part in parts.items() if part is not None}
