"""pt_install()'s steps with the real pip, on indexes of mock wheels in a temporary folder."""

import json
import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pip
import pytest

from retorch.doctor import children


def wheel(index, name, version, requires=(), files=None):
    folder = index / name
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        f"{info}/METADATA": "\n".join(fields + [f"Requires-Dist: {each}" for each in requires]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        **(files or {}),
    }
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
        archive.writestr(f"{info}/RECORD", "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"]))
    (folder / "index.html").write_text("".join(f'<a href="{each.name}">x</a>' for each in folder.glob("*.whl")))


def release(index, minor, build="", code=""):
    tag = f"+{build}" if build else ""
    source = f"__version__ = '2.{minor}.0{tag or '+cpu'}'\ncuda = None\n"
    files = {"torch/version.py": source, "torch/__init__.py": "", "torch/_C.py": f"_cuda_getArchFlags = {code!r}.strip"}
    wheel(index, "torch", f"2.{minor}.0{tag}", files=files)
    wheel(index, "torchvision", f"0.{minor + 15}.0{tag}", [f"torch==2.{minor}.0"])


class Machine:
    """PyPI has only CPU builds, as it has for Windows, and is a release ahead."""

    def __init__(self, folder):
        self.folder, self.environment = folder, folder / "an énv"
        release(folder / "pypi", 13)
        release(folder / "pypi", 14)
        wheel(folder / "pypi", "torchvision", "0.30.0", ["torch>=2.13"])
        wheel(folder / "pypi", "timm", "1.0", ["torchvision"])
        wheel(folder / "pypi", "demanding", "1.0", ["torch>=2.14"])
        for build in ("cu126", "cu130"):
            release(folder / build, 13, build)
        venv.create(self.environment, symlinks=sys.platform != "win32")
        self.site = next(self.environment.glob("[Ll]ib/**/site-packages"))
        # This Python's pip, which saves the seconds of ensurepip.
        (self.site / "pip").mkdir()
        (self.site / "pip" / "__init__.py").write_text(
            Path(pip.__file__).read_text() + f"\n__path__ = {list(pip.__path__)!a}"
        )

    def install(self, build, packages, is_adding=False, index=None, from_pypi=False, **variables):
        index = (self.folder / (index or build)).as_uri()
        plan = {"build": build, "requirement": "torch>=2.6", "index": index, "reason": "", "packages": packages}
        plan["pypi_would_do"] = build == "cpu"
        if from_pypi:
            plan |= {"index": "", "spare_index": index}
        request, reply = self.folder / "request.json", self.folder / "reply.json"
        request.write_text(json.dumps({"task": "install", "plan": plan, "is_adding": is_adding}))
        python = self.environment / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
        env = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
        env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": (self.folder / "pypi").as_uri(), **variables}
        command = children.python_command(str(python), "main", str(request), str(reply))
        self.output = subprocess.run(command, env=env, capture_output=True, check=True).stdout.decode(errors="replace")
        return json.loads(reply.read_text()).get("error")

    def installed(self):
        return sorted(each.name.removesuffix(".dist-info") for each in self.site.glob("*.dist-info"))


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_extra_packages_never_displace_torch_and_follow_it_to_another_build(machine):
    assert machine.install("cu126", ["timm"]) is None
    assert machine.installed() == ["timm-1.0", "torch-2.13.0+cu126", "torchvision-0.28.0+cu126"]
    # The mock of PyPI has no pip, which shows that an upgrade was tried.
    assert "pip could not be upgraded" in machine.output
    error = machine.install("cu126", ["demanding"], is_adding=True)
    assert "No release of them goes with torch 2.13.0+cu126" in error["hints"][-1]
    assert "Uninstalling" not in machine.output
    assert machine.install("cu130", ["timm"], is_adding=True) is None
    assert machine.installed() == ["timm-1.0", "torch-2.13.0+cu130", "torchvision-0.28.0+cu130"]


def test_a_cpu_build_in_place_of_a_cuda_one_is_an_error(machine):
    error = machine.install("cu126", ["timm"], PIP_EXTRA_INDEX_URL=(machine.folder / "pypi").as_uri())
    assert error["message"].startswith(
        "The plan was the cu126 build, but pip has installed the cpu build of torch 2.14"
    )


@pytest.mark.parametrize(
    ("build", "code", "kept"),
    [
        ("cu134", "sm_75 compute_75", "torch-2.20.0+cu134"),
        ("cu134", "sm_130", "torch-2.13.0+cu130"),
    ],
)
def test_a_later_build_from_pypi_stays_if_it_suits_and_else_gives_way(machine, build, code, kept):
    release(machine.folder / "pypi", 20, build, code)
    assert machine.install("cu130", ["torch"], from_pypi=True) is None
    assert machine.installed() == [kept]
    assert ("Taking cu130" in machine.output) == kept.endswith("cu130")


def test_only_the_cpu_build_falls_back_on_pypi_and_the_network_is_not_blamed(machine):
    error = machine.install("cu126", ["timm"], index="absent")
    assert error["hints"][-1].startswith("The index has no such torch")
    assert machine.install("cpu", ["timm"], index="absent") is None
    assert "Taking PyPI's" in machine.output
    assert "torch-2.14.0" in machine.installed()
