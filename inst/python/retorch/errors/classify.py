"""Which kind of fault an exception is, judged from its type and text alone."""

from __future__ import annotations

import re
from collections.abc import Collection

# The first match wins. Wordings change between releases, so each pattern aims at the fault.
_SIGNATURES = [
    (kind, re.compile("|".join(patterns), re.IGNORECASE))
    for kind, *patterns in [
        ("forked", r"in forked subprocess", r"fork-based multiprocessing"),
        ("checkpoint_device", r"attempting to deserialize object on", r"storage device not recognized",
         r"don't know how to restore data location"),
        ("device_assert", r"device-side assert triggered", r"(cuda|hip)ErrorAssert"),
        ("kernel_fault", r"illegal memory access", r"unspecified launch failure", r"launch timed out",
         r"uncorrectable (ecc|nvlink) error", r"(cuda|hip) error: (an )?(illegal instruction|misaligned address)",
         r"(cuda|hip) error: (hardware stack error|invalid program counter)",
         r"operation not supported on global/shared address space"),
        ("out_of_memory", r"out of memory", r"_STATUS_ALLOC_FAILED", r"can't allocate memory", r"not enough memory",
         r"std::bad_alloc"),
        ("no_gpu_build", r"not compiled with \w+ enabled", r"not linked with support for", r"without ATen_\w+ library",
         r"could not run 'aten::empty[\w.]*' with arguments from the '(cuda|hip|mps|xpu)' backend",
         r"'torch\._C' has no attribute '_(cuda|xpu|mps)_", r"requires (cuda|xpu) support",
         r"instantiate dummy base class", r"without mps backend", r"torch was compiled without \w+ support"),
        ("no_driver", r"found no nvidia driver"),
        ("driver_too_old", r"driver on your system is too old", r"driver version is insufficient"),
        ("init_failed", r"unexpected error from (cuda|hip)GetDeviceCount", r"cuda unknown error",
         r"driver initialization failed", r"(cuda|hip) error: (initialization error|system not yet initialized)",
         r"libcudart functions unavailable", r"failed lazily at initialization",
         r"forward compatibility was attempted", r"unsupported display driver / cuda driver combination"),
        ("no_device", r"no (cuda|hip|xpu) (gpus|devices) are available", r"no (cuda|rocm)-capable device",
         r"accelerator device when none is available", r"0 active drivers"),
        ("invalid_device", r"invalid device (ordinal|id|string|index|argument)", r"device \d+ is not visible",
         r"device type at start of device string", r"device index must not be negative",
         r"expected an? \w+ device, but got", r"device string must not be empty"),
        ("unsupported_gpu", r"no kernel image is available", r"not compatible with devices with SM",
         r"invalid device function", r"_STATUS_ARCH_MISMATCH", r"PTX was compiled with an unsupported toolchain"),
        ("device_busy", r"busy or unavailable"),
        ("unsupported_operator", r"not currently implemented for the (mps|xpu) device"),
        ("unsupported_dtype", r"framework doesn't support", r"not supported on MPS", r"aspect fp64 is not supported",
         r"device does not support bfloat16"),
        ("device_mismatch", r"(to be|must be|are) on the same device", r"on the same device as",
         r"device type tensor to numpy", r"device type for generator but found",
         r"parameters and buffers on device", r"has not been allocated on \w+ device", r"is not on the expected device",
         r"tensors are not at the same device", r"is on \w+, but expected it to be on", r"should be a 1D CPU int64"),
        ("library_failure", r"CU(BLAS|DNN|SOLVER|SPARSE|RAND)_STATUS_", r"CUFFT_[A-Z]+_",
         r"\b(cuda|hip|cudnn|nccl|miopen|cusolver|cufft) error", r"unable to find an engine",
         r"cudnn version incompatibility", r"unable to find a valid cudnn algorithm"),
    ]
]  # fmt: skip

_INPUT_AND_WEIGHT = re.compile(r"Input type \((.+?)\) and (?:weight|bias) type \((.+?)\)")
_FILE = re.compile(r"PytorchStream(Reader|Writer)|parent directory .* does not exist|file .* cannot be opened", re.I)
_BAD_CALL = re.compile(
    r"invalid combination of arguments|required (positional|keyword)|unexpected keyword|multiple values for"
    r"|positional arguments? but|\(\): argument '|to satisfy the constraint|within the support",
    re.IGNORECASE,
)
_DTYPE = re.compile(
    r"dtype|scalar ?types?\b|not implemented for '|can't be cast to|must be (a )?(floating|complex)"
    r"|only supports? (floating|integral)|to have the same type|only applicable to index tensor",
    re.IGNORECASE,
)
_SHAPE = re.compile(
    r"shape|\bsizes?\b|size\(|dimension|\bdims?\b|batch_size|\b\d-?D\b|must be a (matrix|vector)|square matri"
    r"|number of elements|elements cannot be converted|channels|more than one value",
    re.IGNORECASE,
)
_BOILERPLATE = (
    "CUDA kernel errors might be", "HIP kernel errors might be", "For debugging consider passing",
    "Compile with `TORCH_USE_", "Search for `", "Device-side assertions were", "Device-side assertion tracking",
)  # fmt: skip
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_CPP_FRAMES = re.compile(r"^(Exception raised from |frame #\d+|C\+\+ CapturedTraceback)", re.MULTILINE)


def essence(message: str) -> str:
    """`message` without C++ frames and without the lines that every CUDA error carries."""
    lines = _CPP_FRAMES.split(_COLOURS.sub("", message), maxsplit=1)[0].splitlines()
    return "\n".join(line for line in lines if not line.startswith(_BOILERPLATE)).strip()


def classify_error(error: BaseException) -> str:
    return classify([cls.__name__ for cls in type(error).__mro__], str(error))


def classify(ancestry: Collection[str], message: str) -> str:
    """The kind for an exception whose class and bases have the names in `ancestry`."""
    text = essence(message)
    # These come before the wordings because their text quotes the user's own paths and names.
    if "ImportError" in ancestry:
        return "setup"
    if "OSError" in ancestry:
        return "other" if "ConnectionError" in ancestry else "file"
    if "UnpicklingError" in ancestry or _FILE.search(text):
        return "file"
    if "KeyError" in ancestry:
        return "argument"
    if "OutOfMemoryError" in ancestry or "MemoryError" in ancestry:
        return "out_of_memory"

    for kind, signature in _SIGNATURES:
        if signature.search(text):
            return kind
    if types := _INPUT_AND_WEIGHT.search(text):
        return "dtype" if _device_in(types[1]) == _device_in(types[2]) else "device_mismatch"
    if "AttributeError" in ancestry or _BAD_CALL.search(text):
        return "argument"
    if _DTYPE.search(text) or "ScalarType" in text:
        return "dtype"
    if "TypeError" in ancestry:
        return "argument"
    if _SHAPE.search(text):
        return "shape"
    return "argument" if "ValueError" in ancestry else "other"


def _device_in(tensor_type: str) -> str:
    """The device in a name such as torch.cuda.FloatTensor or MPSFloatType."""
    found = re.match(r"torch\.([a-z]+)\.|(CUDA|MPS|XPU|Meta)", tensor_type)
    return (found[1] or found[2]).lower() if found else "cpu"
