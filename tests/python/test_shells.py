"""Printed commands, run as printed by whichever shells this machine has."""

import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from retorch import installing, shells
from retorch.doctor import report, snapshot

SNAPSHOTS = Path(__file__).parents[1] / "testthat" / "fixtures" / "snapshots"
FOLDERS = ["plain", "Zoë's R (x86) & $HOME, 100%"]
# It stands in for pip and ensurepip, and writes down what it was asked.
RECORDER = "import json, os, sys; print(json.dumps(sys.argv[1:]), file=open(os.environ['RECORD'], 'a'))"


def run_in(shell, command, folder, home):
    record = folder / "record"
    for name in ("pip", "ensurepip"):
        (folder / f"{name}.py").write_text(RECORDER)
    env = {**os.environ, "RECORD": str(record), "HOME": str(home), "USERPROFILE": str(home)}
    if shell == "cmd":
        line = f'cmd /s /c "{command.for_cmd or command.text}"'
    else:
        line = [shell, "-c", command.text] if shell == "sh" else [shell, "-NoProfile", "-File", "line.ps1"]
        (folder / "line.ps1").write_text(command.text, encoding="utf-8-sig")
    before = set(folder.iterdir())
    subprocess.run(line, cwd=folder, env=env, check=True, timeout=120)
    assert {each.name for each in set(folder.iterdir()) - before} <= {"record", "__pycache__"}, "it was redirected"
    return [json.loads(each) for each in record.read_text().splitlines()]


@pytest.fixture(params=["sh", "cmd", "powershell"])
def shell(request):
    program = {"powershell": shutil.which("pwsh") or shutil.which("powershell")}.get(request.param, request.param)
    is_wines_stub = request.param == "powershell" and "WINEPREFIX" in os.environ and sys.platform == "win32"
    if not program or is_wines_stub or request.param == ("sh" if sys.platform == "win32" else "cmd"):
        pytest.skip(f"no {request.param} here")
    return program


def python_in(folder):
    venv.create(folder, symlinks=sys.platform != "win32")
    return folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


@pytest.mark.parametrize("name", FOLDERS, ids=["plain", "odd"])
@pytest.mark.parametrize("is_at_home", [False, True])
def test_the_doctors_command_runs_as_printed(shell, name, is_at_home, tmp_path):
    home = tmp_path / "my home"
    python = python_in(home / name)
    facts = snapshot.read(str(SNAPSHOTS / "windows-940mx.json"))
    facts.system.os = "Linux" if shell == "sh" else "Windows"
    facts.python.path = f"~/{python.relative_to(home).as_posix()}" if is_at_home else python.as_posix()
    facts.python.installer = "ensurepip"
    finding = report.diagnose(facts)["findings"][0]
    asked = run_in(shell, shells.Command(finding["command"], finding["command_for_cmd"]), tmp_path, home)
    index = "https://download.pytorch.org/whl/cu126"
    assert asked == [[], ["install", "--force-reinstall", "torch>=2.6,<2.15", "--index-url", index]]


def test_the_command_of_an_error_runs_as_printed(shell, tmp_path):
    system = "Linux" if shell == "sh" else "Windows"
    command = installing.pip(system, str(python_in(tmp_path / "é b")), "pip", "torch>=2.6", "torch==2.9.0+cu130")
    assert run_in(shell, command, tmp_path, tmp_path / "é b") == [["install", "torch>=2.6", "torch==2.9.0+cu130"]]


def test_one_line_is_given_where_both_windows_shells_take_it():
    assert installing.pip("Windows", "C:/envs/é/python.exe", "pip", "torch>=2.6").in_words() == (
        '`C:\\envs\\é\\python.exe -m pip install "torch>=2.6"` in a terminal'
    )
    assert shells.command("Windows", ["C:/a b/p.exe", "%PATH% $x"]) == (
        '& "C:\\a b\\p.exe" "%PATH% `$x"',
        '"C:\\a b\\p.exe" ""^%"PATH"^%" $x"',
    )


def test_advice_to_install_a_package_keeps_the_build_of_torch(monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda _: "2.9.0+cu130")
    monkeypatch.setattr(installing, "_belongs_to_the_system", lambda: False)
    words = installing.advice("torchvision").replace('"', "")
    assert "torchvision torch==2.9.0+cu130 --extra-index-url https://download.pytorch.org/whl/cu130" in words
    monkeypatch.setattr(installing, "_belongs_to_the_system", lambda: True)
    assert 'pt_install(packages = "torchvision")' in installing.advice("torchvision")
    monkeypatch.setattr(installing, "is_provided", True)
    assert 'py_require("torchvision")' in installing.advice("torchvision")


def test_a_missing_cpp_runtime_at_start_up_is_not_cured_by_installing_torch_again():
    words = " ".join(installing.setup_advice("broken", "OSError: [WinError 126] The module could not be found"))
    assert "winget install --exact --id Microsoft.VCRedist.2015+." in words
    assert "pip" not in words
