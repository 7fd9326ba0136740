import platform
import shutil
import subprocess
import sys

import pytest

from retorch.doctor import children

SCRIPT = f"""
import ctypes, sys
sys.path[0] = {children.HELPER!r}
from retorch import blas
for name in ("libRblas.so", "liballocator.so"):
    ctypes.CDLL("./" + name, ctypes.RTLD_GLOBAL)
own = ctypes.CDLL("./libown.so")
print(own.product(), blas.rebind("libown.so"), own.product(), blas.rebind("libown.so"))
"""


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="only there is MKL built in")
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("protection", ["-Wl,-z,lazy", "-Wl,-z,relro,-z,now"])
def test_a_library_gets_its_own_blas_back_and_keeps_what_else_was_replaced(tmp_path, protection):
    sources = {
        "Rblas": "int gemm() { return 1; }",
        "allocator": "int allocate() { return 10; }",
        "own": "int gemm() { return 2; } int allocate() { return 20; } int product() { return gemm() + allocate(); }",
    }
    for name, source in sources.items():
        command = ["cc", "-shared", "-fPIC", "-O0", protection, "-xc", "-", "-o", f"lib{name}.so"]
        subprocess.run(command, input=source.encode(), cwd=tmp_path, check=True)
    said = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert said.stdout.split() == ["11", "1", "12", "0"]
