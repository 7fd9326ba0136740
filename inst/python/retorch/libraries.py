"""The shared libraries that this process has loaded. Runs on any Python 3.8 or newer, with nothing installed."""

from __future__ import annotations

import ctypes
import re
import sys
from pathlib import Path

_MOST = 4096


def loaded() -> list[str]:
    """Their paths, with forward slashes."""
    if sys.platform == "win32":
        modules, name = (ctypes.c_void_p * _MOST)(), ctypes.create_unicode_buffer(2**15)
        this_process, size = ctypes.c_void_p(-1), ctypes.c_ulong()
        kernel = ctypes.WinDLL("kernel32")
        kernel.K32EnumProcessModules(this_process, modules, ctypes.sizeof(modules), ctypes.byref(size))
        handles = map(ctypes.c_void_p, filter(None, modules))
        paths = [name.value.replace("\\", "/") for each in handles if kernel.GetModuleFileNameW(each, name, len(name))]
    elif sys.platform == "darwin":
        system = ctypes.CDLL(None)
        name_of = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_uint32)(("_dyld_get_image_name", system))
        paths = [(name_of(index) or b"").decode(errors="replace") for index in range(system["_dyld_image_count"]())]
    else:
        maps = Path("/proc/self/maps")
        paths = re.findall(r" (/.*)$", maps.read_text(errors="replace"), re.MULTILINE) if maps.exists() else []
    return sorted(set(paths))
