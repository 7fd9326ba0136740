"""What to tell the user about each kind of fault."""

from __future__ import annotations

import os
import re
import sys

import torch

from retorch import host, installing
from retorch.conditions import STICKY_KINDS, RetorchError, format_bytes
from retorch.errors.classify import classify_error, essence

RESTART = "Restart R: the GPU cannot be used again in this process."
FRESH_PROCESSES = "Use fresh processes in place of forks: `parallel::makeCluster()`, callr or `future::multisession`."
FACTOR_HINT = "A factor goes to Python as its codes from 0. For its text, write `as.character(f)`."
_USE_CPU = "`pt_doctor()` finds the cause. To carry on without the GPU, `pt_device()` picks a device that works."
_FORKED_WORKERS = (
    'A DataLoader can run R code only in forked workers: pass `multiprocessing_context = "fork"`, or on Windows '
    "`num_workers = 0`."
)
_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40, "KB": 2**10, "MB": 2**20, "GB": 2**30}
_AMOUNT = r"([\d.]+) (" + "|".join(_UNITS) + ")"

_INIT_CURES = {
    "Error 802": "The driver is not ready. On an NVSwitch machine, start it: "
    "`sudo systemctl start nvidia-fabricmanager`.",
    "Error 803": "The driver's library and kernel module differ. Reboot if the driver was just updated; "
    "else take cuda/compat off the library path and restart R.",
    "Error 804": "A CUDA compatibility library shadows the driver's. Reboot if the driver was just updated; "
    "else take cuda/compat off the library path and restart R.",
    "Error 34": "A toolkit's stub shadows the driver. Take its `stubs` folder off LD_LIBRARY_PATH, and restart R.",
    "Error 101": "CUDA_VISIBLE_DEVICES may name a card twice. Mend it, and restart R.",
    "unknown error": "This often follows a suspend. Close programs that use the GPU and reload the driver, with "
    "`sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm`, or reboot.",
}

_HINTS = {
    "invalid_device": ["`pt_devices()` lists the devices of this machine."],
    "device_mismatch": ["See where each part is with `pt_device_of()`, and move it with `pt_to()`."],
    "device_assert": [
        "The usual cause is an index or a class label out of range. Labels count from 0.",
        "The same code on the CPU names the value at fault.",
        RESTART,
    ],
    "kernel_fault": [
        'To find the call at fault, restart R and first run `Sys.setenv(CUDA_LAUNCH_BLOCKING = "1")`.',
        "`nvidia-smi -q` shows hardware errors.",
        RESTART,
    ],
    "device_busy": ["Another process holds the GPU. `nvidia-smi` lists them; wait, or choose from `pt_devices()`."],
    "library_failure": [
        "This is often a lack of GPU memory: try a smaller batch.",
        "Else `pt_doctor()` checks whether another CUDA or cuDNN shadows PyTorch's own.",
    ],
    "forked": [FRESH_PROCESSES],
    "checkpoint_device": ['Load it onto the CPU: `torch$load(path, map_location = "cpu")`.'],
    "unsupported_dtype": ['Convert first, with `pt_to(x, dtype = "float32")`, or compute on the CPU.'],
    "shape": ["Compare the shapes with `dim()`. Under `$`, dims count from 0."],
    "dtype": ['Check `x$dtype`, and convert with `pt_to(x, dtype = )`: layers want "float32", indices "int64".'],
    "argument": ["Print the function, without parentheses, to see what it takes; `reticulate::py_help()` says more."],
    "file": ["Check the path, and that the file is whole and of the expected format."],
    "other": ["The condition's `$python_traceback` shows where Python raised this."],
}

_PARTICULAR_HINTS = {
    r"Target -?\d+ is out of bounds": "Class labels count from 0. Pass a factor, or subtract 1.",
    r"index.* out of (range|bounds)": "Under `$`, indices count from 0.",
    r"numpy\(\) on Tensor that requires grad|unsupported ScalarType|tensor to numpy": "Use `as.array(x)`.",
    r"Weights only load failed": "If you trust the file, pass `weights_only = FALSE`: loading may then run its code.",
    r"cannot assign .* as parameter": "Wrap it in `nn$Parameter()`, or assign to the parameter's `$data`.",
    r"list is not a Module subclass": "Splice the list into separate arguments: `nn$Sequential(!!!layers)`.",
    r"local object .*r_function": "An R function cannot be pickled. Save `model$state_dict()`, or remove the hook. "
    + _FORKED_WORKERS,
    r"retorch\.modules|RModule\.": "A class written in R cannot be pickled. Save with `pt_save()`. " + _FORKED_WORKERS,
    r"'(int|float|str)' (object is not (iterable|subscriptable)|has no len)": "A vector of one goes as a single value. "
    "To send it as a list, write `I(x)`.",
    r"must be a (type, a )?tuple|(expected|takes) a tuple|tuple \(not \"list\"\)|unhashable type: 'list'|"
    r"got list.*tuple|[Ee]xpected.*tuple.*got.*list": "To send a tuple, write `reticulate::tuple(a, b)`.",
    r"must be a list|list \(not \"tuple\"\)|'tuple' object (has no attr|does not support)|"
    r"[Ee]xpected.*list.*got.*tuple": "To send a list, write `reticulate::r_to_py(list(a, b))`.",
    r"There is no key -?\d+\.|key.*expected int": "An R list's names are text. For a dict with int keys, write "
    "`reticulate::py_dict(0:1, list(a, b))`.",
    r"tensor\(double\)|[Dd]ouble.* and .*[Ff]loat|[Ff]loat.* and .*[Dd]ouble": "R's arrays are float64. Convert a "
    'tensor with `pt_to(x, dtype = "float32")`, and hand an array on with `reticulate::np_array(x, "float32")`.',
    r"type Field\b|'Field'": "This field holds an R value, which Python can only read. To give Python a list of its "
    "own, assign `reticulate::r_to_py(as.list(x))`.",
    r"__enter__\(\) missing": "Call it first, as in `with(torch$no_grad(), ...)`.",
    r"'float' object cannot be interpreted|indices must be integers|ints?, .*float\b": (
        "Write a number as `3L` to send it as an int."
    ),
}


def explain(error: BaseException, fallback_kind: str | None = None) -> RetorchError:
    """`error` in the user's terms. `fallback_kind` replaces a kind that is not about a device."""
    if isinstance(error, RetorchError):
        return error.copy()
    original = str(error)
    if isinstance(error, UnicodeEncodeError) and error.encoding == "ascii":
        message = f"Python was started in the C locale, where it cannot spell {error.object[:200]!a}."
        hint = "Start R with LANG=C.UTF-8 and no LC_ALL, or let retorch be the first to start Python."
        return RetorchError("argument", message, hint, python_message=original, python_type=type(error).__name__)
    kind = classify_error(error)
    if fallback_kind and kind in ("other", "argument", "shape", "dtype"):
        kind = fallback_kind
    explained = _describe(kind, essence(original) or type(error).__name__, error)
    explained.fields.update(python_message=original, python_type=type(error).__name__)
    if kind in STICKY_KINDS:
        explained.fields["restart_needed"] = True
    return explained


def _describe(kind: str, text: str, error: BaseException) -> RetorchError:
    build = f"PyTorch {torch.__version__}"
    other_build = f"`pt_install()` installs the build that suits this machine. This Python is {sys.executable}."
    if kind == "no_gpu_build":
        return RetorchError(kind, f"{build} was built without support for this GPU type.", other_build, _USE_CPU)
    if kind == "no_driver":
        cure = "If the machine has an NVIDIA card, install its driver and restart R. A container needs `--gpus all`."
        return RetorchError(kind, "No NVIDIA driver was found.", cure, _USE_CPU)
    if kind == "driver_too_old":
        return _driver_too_old(text, other_build)
    if kind == "no_device":
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        cure = "`nvidia-smi -L` lists the cards. A container or a cluster job has to ask for one."
        if visible is not None:
            cure = f'CUDA_VISIBLE_DEVICES is "{visible}", which may hide the cards. Unset it and restart R.'
        return RetorchError(kind, "No GPU is visible to this process.", cure, _USE_CPU)
    if kind == "init_failed":
        cures = [cure for sign, cure in _INIT_CURES.items() if sign in text]
        if cures and host.has_windows_driver() and not re.search("Error (34|101)", text):
            cures = ["Reboot Windows, and install its NVIDIA driver again if that does not help."]
        cause = re.sub(r"^Unexpected error from .*\? ", "", text.splitlines()[0])
        fallback = "Check that `nvidia-smi` works, then restart R."
        return RetorchError(kind, f"The GPU driver failed to start: {cause}", *(cures or [fallback]), _USE_CPU)
    if kind == "unsupported_gpu":
        cards = "Cards below compute capability 7.5 need a cu126 build, and Blackwell cards cu128 or later."
        return RetorchError(kind, f"{build} has no code for this GPU: {text.splitlines()[0]}", cards, other_build)
    if kind == "out_of_memory":
        return _out_of_memory(text)
    if kind == "unsupported_operator":
        return _unsupported_operator(text)
    if kind == "setup":
        return _missing_module(text, error)
    if isinstance(error, KeyError):
        text = f"There is no key {text}."
    particular = [hint for sign, hint in _PARTICULAR_HINTS.items() if re.search(sign, text)]
    return RetorchError(kind, text, *(particular or _HINTS[kind]))


def _driver_too_old(text: str, other_build: str) -> RetorchError:
    found = re.search(r"found version (\d+)", text)
    version = f"{int(found[1]) // 1000}.{int(found[1]) % 1000 // 10}" if found else None
    supports = f", and the driver supports CUDA {version}" if version else ""
    return RetorchError(
        "driver_too_old",
        f"The NVIDIA driver is too old: PyTorch {torch.__version__} is built for CUDA {torch.version.cuda}{supports}.",
        f"Update the driver, or use a build for its major CUDA version. {other_build}",
        _USE_CPU,
        driver_cuda_version=version,
    )


def _unsupported_operator(text: str) -> RetorchError:
    device = "XPU" if "xpu device" in text.lower() else "MPS"
    operator = re.search(r"'(?:aten::)?([\w:]+)", text)
    return RetorchError(
        "unsupported_operator",
        f"PyTorch {torch.__version__} cannot run {f'`{operator[1]}`' if operator else 'this'} on {device.lower()}.",
        'Compute this step on the CPU, with `pt_to(x, "cpu")`, and move its result back.',
        "To have PyTorch do that for every such operator, restart R and first run "
        f'`Sys.setenv(PYTORCH_ENABLE_{device}_FALLBACK = "1")`.',
    )


def _out_of_memory(text: str) -> RetorchError:
    def amount(pattern: str) -> float | None:
        found = re.search(pattern, text, re.IGNORECASE)
        return float(found[1]) * _UNITS.get(found[2], 1) if found else None

    requested = amount(rf"(?:tried|unable) to allocate {_AMOUNT}")
    free = amount(rf"{_AMOUNT} (?:is )?free")
    on_gpu = re.match(r"(\w+) (?:backend )?(?:out of memory|error)", text)
    device_type = on_gpu[1].lower().replace("hip", "cuda") if on_gpu else "cpu"
    message = f"Out of memory on {device_type}"
    if requested is not None:
        message += f": {format_bytes(requested)} was asked for"
    if free is not None:
        message += f", and {format_bytes(free)} is free"
    return RetorchError(
        "out_of_memory",
        message + ".",
        "Use a smaller batch, predict inside `with(torch$no_grad(), ...)`, or `rm()` tensors that you no longer need.",
        requested_bytes=requested,
        free_bytes=free,
        device_type=device_type,
    )


def _missing_module(text: str, error: BaseException) -> RetorchError:
    module = error.name if isinstance(error, ModuleNotFoundError) else None
    if not module or "." in module:
        return RetorchError("setup", text, f"Check the name, and what is installed for {sys.executable}.")
    return RetorchError(
        "setup",
        f"{sys.executable} has no module `{module}`.",
        f"Its package often has the same name. {installing.advice(module)}",
        python=sys.executable,
    )
