"""pt_watch(): samples on a thread of its own, which never calls R."""

from __future__ import annotations

import contextlib
import csv
import math
import os
import threading
from typing import Any

import torch

from retorch.conditions import RetorchError, format_bytes
from retorch.devices import availability, selection
from retorch.entry_points import entry_point
from retorch.monitor.charts import Panels
from retorch.monitor.meters import Meters, Sample
from retorch.monitor.page import Page

MOST_READINGS = 100_000
_BAR = 10


class Watch:
    def __init__(self, devices: list[torch.device], interval: float, log: str | None, width: int, page: Page | None):
        """`width` is that of the live line, or 0 for none."""
        self._page = page
        self._meters, self._interval, self._width = Meters(devices), interval, width
        self._readings: list[list[Sample]] = []
        self._taken, self._stride = 0, 1
        self._log, self._problem = log, ""
        self._write([Sample._fields], "w")
        self._take()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="retorch-watch", daemon=True)
        self._thread.start()

    def stop(self) -> dict[str, Any]:
        self._stopped.set()
        self._thread.join(10)
        self._show("")
        samples = [sample for reading in self._readings for sample in reading]
        columns = {name: [sample[index] for sample in samples] for index, name in enumerate(Sample._fields)}
        return {"samples": columns, "problem": self._problem}

    def _run(self) -> None:
        try:
            while not self._stopped.wait(self._interval):
                self._take()
            self._take(is_last=True)
        except Exception as error:  # the watched code must go on
            self._problem = str(error)

    def _take(self, is_last: bool = False) -> None:
        reading = self._meters.read()
        if self._taken % self._stride == 0 or is_last:
            self._readings.append(reading)
        self._taken += 1
        if len(self._readings) > MOST_READINGS and not is_last:
            self._readings, self._stride = self._readings[::2], self._stride * 2
        self._write([tuple("NA" if value != value else value for value in sample) for sample in reading], "a")
        self._show("  ".join(map(_describe, reading)))
        if self._page and (is_last or self._page.is_due()):
            has_gpu = any(sample.device != "cpu" for sample in reading)
            title = ("Watched" if is_last else "Watching") + ("" if has_gpu else " the CPU")
            self._page.draw(title, _panels(self._readings))

    def _write(self, rows: list[tuple[Any, ...]], mode: str) -> None:
        """Closed each time, so that the log is whole if R is killed."""
        if self._log:
            with open(self._log, mode, newline="") as file:
                csv.writer(file).writerows(rows)

    def _show(self, line: str) -> None:
        # Past sys.stderr, which calls into R.
        if self._width:
            with contextlib.suppress(OSError):
                os.write(2, f"\r{line[: self._width]:<{self._width}}\r".encode())


@entry_point()
def start(device: object, interval: float, log: str | None, width: int, page: Page | None) -> Watch:
    try:
        return Watch(watched_devices(device), interval, log, width, page)
    except OSError as error:
        raise RetorchError("file", f"Cannot write the log {log}: {error.strerror}.") from error


def watched_devices(device: object) -> list[torch.device]:
    if device is not None:
        return [selection.resolve(device)]
    best = selection.resolve("auto")
    if best == selection.CPU:
        return [best]
    gpus = [torch.device(best.type, index) for index in range(availability.count(best.type))]
    return [*gpus, selection.CPU]


def _panels(readings: list[list[Sample]]) -> Panels:
    by_device = list(zip(*readings, strict=True))
    measures = {"Utilisation (%)": ("utilisation", 1), "Memory in use (GiB)": ("used_bytes", 2**30)}
    return {
        label: {own[0].device: ([s.seconds for s in own], [getattr(s, field) / unit for s in own]) for own in by_device}
        for label, (field, unit) in measures.items()
    }


def _describe(sample: Sample) -> str:
    parts = [sample.device]
    if not math.isnan(sample.utilisation):
        filled = round(sample.utilisation * _BAR / 100)
        parts.append(f"[{'#' * filled}{'.' * (_BAR - filled)}] {sample.utilisation:3.0f}%")
    if not math.isnan(sample.used_bytes):
        parts.append(format_bytes(sample.used_bytes))
    return " ".join(parts)
