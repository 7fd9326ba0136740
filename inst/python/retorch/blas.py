"""Makes PyTorch call its own BLAS, as it does outside R.

PyTorch's wheels for Linux on x86-64 have MKL inside libtorch_cpu, but call it through the dynamic loader, which prefers
the BLAS that R has loaded. R's reference BLAS is far slower, and OpenBLAS crashes in a batched product. RTLD_DEEPBIND
would also rebind malloc and the C++ streams, which a preloaded allocator and RStudio replace. So only the references
that the loader has pointed at another BLAS are pointed back.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

_OTHER_BLAS = re.compile(r"/lib[^/]*(blas|lapack|blis)[^/]*$")
# From the ELF specification for x86-64.
_SECTION = np.dtype(
    {"names": ["type", "offset", "size"], "formats": ["<u4", "<u8", "<u8"], "offsets": [4, 24, 32], "itemsize": 64}
)
_SYMBOL = np.dtype(
    {"names": ["info", "section", "value"], "formats": ["u1", "<u2", "<u8"], "offsets": [4, 6, 8], "itemsize": 24}
)
_RELOCATION = np.dtype([("offset", "<u8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])
_SHT_RELA, _SHT_DYNSYM, _STT_FUNC = 4, 11, 2
_ADDRESS_RELOCATIONS = (1, 6, 7)  # R_X86_64_64, GLOB_DAT and JUMP_SLOT
_PROT_READ, _PROT_WRITE = 1, 2


class _Region(NamedTuple):
    addresses: range
    is_writable: bool
    path: str


def rebind(library: Path) -> int:
    """For a loaded library on Linux for x86-64. Gives the number of references that it has changed."""
    regions = list(_regions())
    path = os.path.realpath(library)
    own = [each for each in regions if each.path == path]
    others = [each.addresses for each in regions if _OTHER_BLAS.search(each.path)]
    if not own or not others:
        return 0
    base, changed = own[0].addresses.start, 0
    for offset, function in _references_to_own_functions(path):
        slot = ctypes.c_uint64.from_address(base + offset)
        if slot.value != base + function and any(slot.value in each for each in others):
            is_protected = any(base + offset in each.addresses and not each.is_writable for each in own)
            if is_protected:
                _protect(base + offset, _PROT_READ | _PROT_WRITE)
            slot.value = base + function
            if is_protected:
                _protect(base + offset, _PROT_READ)
            changed += 1
    return changed


def _regions() -> Iterator[_Region]:
    maps = Path("/proc/self/maps")
    text = os.fsdecode(maps.read_bytes()) if maps.exists() else ""
    for start, end, write, path in re.findall(r"(?m)^(\w+)-(\w+) .(.).. \S+ \S+ \d+ +(/.*)$", text):
        yield _Region(range(int(start, 16), int(end, 16)), write == "w", path)


def _references_to_own_functions(path: str) -> Iterator[tuple[int, int]]:
    """Where each reference lies, and where its function does, both from the start of the library."""
    with open(path, "rb") as file:
        table, count = struct.unpack("<40xQ12xH2x", file.read(64))
    sections = np.fromfile(path, _SECTION, count, offset=table)

    def contents(kind: int, entry: np.dtype[np.void]) -> Iterator[np.typing.NDArray[np.void]]:
        for section in sections[sections["type"] == kind]:
            yield np.fromfile(path, entry, int(section["size"]) // entry.itemsize, offset=int(section["offset"]))

    for symbols in contents(_SHT_DYNSYM, _SYMBOL):
        is_own = (symbols["section"] != 0) & (symbols["info"] & 15 == _STT_FUNC)
        for all_of_them in contents(_SHT_RELA, _RELOCATION):
            found = all_of_them[np.isin(all_of_them["type"], _ADDRESS_RELOCATIONS) & (all_of_them["addend"] == 0)]
            found = found[is_own[found["symbol"]]]
            yield from zip(found["offset"].tolist(), symbols["value"][found["symbol"]].tolist(), strict=True)


def _protect(address: int, protection: int) -> None:
    page = ctypes.c_void_p(address - address % mmap.PAGESIZE)
    if ctypes.CDLL(None, use_errno=True).mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), protection):
        raise OSError(ctypes.get_errno(), "PyTorch could not be given its own BLAS")
