import itertools
import math
import os
import subprocess
import sys

import pytest
from packaging.requirements import Requirement

from retorch.conditions import RetorchError
from retorch.devices import nvidia
from retorch.doctor import builds, children, matrix, suitability
from retorch.doctor.snapshot import Card, Driver, System

LINUX, WINDOWS = System("Linux", machine="x86_64"), System("Windows", machine="x86-64")
ARM = System("Linux", machine="aarch64")
OLD_LINUX = System("Linux", machine="x86_64", glibc="2.17")
MACOS_12, MACOS_13, MACOS_14 = (System("Darwin", f"{darwin}.6.0", "arm64") for darwin in (21, 22, 23))
INDEX = "https://download.pytorch.org/whl/"


def driver(version, *capabilities, cuda=""):
    return Driver("NVML", version, cards=[Card("A card", capability=each) for each in capabilities], cuda=cuda)


@pytest.mark.parametrize(
    ("system", "found", "expected"),
    [
        (LINUX, Driver(), ("cpu", "torch>=2.6", INDEX + "cpu")),
        (WINDOWS, Driver(), ("cpu", "torch>=2.6", "")),
        (System("Darwin", machine="arm64"), Driver(), ("mps", "torch>=2.6", "")),
        (LINUX, driver("580.95.05", "9.0"), ("cu130", "torch>=2.11", "")),
        (WINDOWS, driver("581.29", "12.0"), ("cu130", "torch>=2.9", INDEX + "cu130")),
        (ARM, driver("580.95.05", "9.0"), ("cu130", "torch>=2.9", INDEX + "cu130")),
        (ARM, driver("580.95.05", "7.5"), ("cpu", "torch>=2.6", INDEX + "cpu")),
        (ARM, driver("540.4.0", "8.7"), ("cpu", "torch>=2.6", INDEX + "cpu")),
        (ARM, driver("595.58", "8.7"), ("cu132", "torch>=2.12", INDEX + "cu132")),
        (LINUX, driver("580.95.05", "6.1"), ("cu126", "torch>=2.6,<2.15", INDEX + "cu126")),
        (LINUX, driver("580.95.05", "7.0", "8.6"), ("cu126", "torch>=2.6,<2.15", INDEX + "cu126")),
        (LINUX, driver("580.95.05", "6.1", "12.0"), ("cu130", "torch>=2.11", "")),
        (LINUX, driver("570.86.16", "12.0"), ("cu128", "torch>=2.7,<2.12", INDEX + "cu128")),
        (LINUX, driver("525.60.13", "8.6"), ("cu126", "torch>=2.6,<2.15", INDEX + "cu126")),
        (WINDOWS, driver("527.56", "8.6"), ("cu118", "torch>=2.6,<2.8", INDEX + "cu118")),
        (LINUX, driver("470.57.02", ""), ("cu118", "torch>=2.6,<2.8", INDEX + "cu118")),
        (LINUX, driver("450.51.06", "7.5"), ("cpu", "torch>=2.6", INDEX + "cpu")),
        (LINUX, driver("470.57.02", "3.7"), ("cpu", "torch>=2.6", INDEX + "cpu")),
        (LINUX, driver("700.10", "14.0", cuda="15.0"), ("cu130", "torch>=2.11", "")),
        (OLD_LINUX, driver("550.54.14", "8.0"), ("cu124", "torch>=2.6,<2.7", "")),
        (OLD_LINUX, driver("470.57.02", "7.0"), ("cu118", "torch>=2.6,<2.7", INDEX + "cu118")),
        (OLD_LINUX, Driver(), ("cpu", "torch>=2.6,<2.7", INDEX + "cpu")),
        (MACOS_14, Driver(), ("mps", "torch>=2.6", "")),
        (MACOS_13, Driver(), ("mps", "torch>=2.6,<2.9", "")),
        (MACOS_12, Driver(), ("cpu", "torch>=2.6,<2.12", "")),
    ],
)
def test_the_build_suits_the_driver_and_the_cards(system, found, expected):
    plan = builds.choose(system, found)
    assert (plan.build, plan.requirement, plan.index) == expected


@pytest.mark.parametrize(
    ("wishes", "expected"),
    [
        (("cpu", ""), ("cpu", "torch>=2.6")),
        ((" CU126 ", ""), ("cu126", "torch>=2.6,<2.15")),
        (("2.7.1", ""), ("cu126", "torch==2.7.1")),
        (("auto", "2.9"), ("cu130", "torch==2.9.*")),
        (("2.8.0+cu129", ""), ("cu129", "torch==2.8.0")),
        (("rocm6.4", ""), ("rocm6.4", "torch>=2.8,<2.10")),
        (("cu129", "2.11"), ("cu129", "torch==2.11.*")),
        (("cu130", ""), ("cu130", "torch>=2.9")),
        (("cu140", "2.20"), ("cu140", "torch==2.20.*")),
    ],
)
def test_wishes_are_met(wishes, expected):
    plan = builds.choose(LINUX, driver("580.95.05", "8.6"), *wishes)
    assert (plan.build, plan.requirement) == expected
    assert plan.index == ("" if wishes[0] == "2.7.1" else INDEX + plan.build)


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("<2.9", ("cu126", "torch>=2.6,<2.9", ">=3.10,<3.14")),
        ("Torch[opt-einsum] <= 2.9", ("cu130", "torch>=2.6,<=2.9", ">=3.10,<3.15")),
        ("~=2.7.0", ("cu126", "torch~=2.7.0", ">=3.10,<3.14")),
        ("~=2.7", ("cu130", "torch~=2.7", ">=3.10")),
        (["torch>=2.7", "torch<2.10", "torch!=2.9.*"], ("cu126", "torch>=2.7,<2.10,!=2.9.*", ">=3.10,<3.14")),
        ("torch<2.9; sys_platform == 'none'", ("cu130", "torch>=2.9", ">=3.10")),
        ("2.12", ("cu130", "torch==2.12.*", ">=3.10,<3.15")),
        ("2.14.2", ("cu130", "torch==2.14.2", ">=3.10,<3.16")),
        (">2.20", ("cu132", "torch>2.20", ">=3.11")),
        ("==3.*", ("cu132", "torch==3.*", ">=3.11")),
    ],
)
def test_bounds_decide_the_build_and_the_python(version, expected):
    plan = builds.choose(WINDOWS, driver("581.29", "8.9"), "auto", version)
    assert (plan.build, plan.requirement, plan.python) == expected
    assert not plan.warnings


def test_every_plan_admits_a_release_that_its_build_and_the_bounds_have():
    drivers = [driver(*each) for each in itertools.product(("470.57.02", "570.86", "595.58"), ("6.1", "9.0", "12.0"))]
    wishes = ["", "<2.9", "!=2.11.*", *matrix.VERSIONS]
    for system, found, wish in itertools.product((LINUX, WINDOWS, ARM), drivers, wishes):
        plan = builds.choose(system, found, "auto", wish)
        admitted = list(Requirement(plan.requirement).specifier.filter(matrix.VERSIONS))
        assert admitted[-1] == wish or Requirement(f"torch{wish}").specifier.contains(admitted[-1])
        assert matrix.may_exist(plan.build, matrix.numbers(admitted[-1])[:2], system)
        assert plan.build == "cpu" or not suitability.judge(plan.build, system, found).problems
        assert plan.admits_python("3.12.1")


def test_a_bound_that_costs_the_gpu_is_warned_of():
    plan = builds.choose(LINUX, driver("570.86", "9.0"), "auto", "2.15")
    assert (plan.build, len(plan.warnings)) == ("cpu", 1)
    assert "cu126" in plan.warnings[0]
    plan = builds.choose(MACOS_13, Driver(), "auto", "2.10")
    assert (plan.build, len(plan.warnings)) == ("cpu", 1)
    assert builds.choose(MACOS_13, Driver(), "auto", ">=2.7").requirement == "torch>=2.7,<2.9"


@pytest.mark.parametrize(
    ("system", "wishes"),
    [
        (MACOS_13, ("auto", "2.12")),
        (OLD_LINUX, ("auto", "2.7")),
        (OLD_LINUX, ("cu126", "")),
        (System("Linux", machine="aarch64", glibc="2.17"), ("auto", "")),
        (WINDOWS, ("cu129", "2.11")),
    ],
)
def test_what_the_system_has_no_wheel_for_is_refused(system, wishes):
    with pytest.raises(RetorchError, match="There is no"):
        builds.choose(system, Driver(), *wishes)


def test_bounds_are_read_on_a_python_with_nothing_installed():
    pytest.importorskip("ensurepip")
    code = f"import sys; sys.path[0] = {children.HELPER!r}; from retorch.doctor import bounds; "
    code += "assert bounds.read(['<2.8']).releases == [(2, 6), (2, 7)]"
    assert subprocess.run([sys.executable, "-S", "-E", "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("planned", "arrived", "found", "code", "problem"),
    [
        ("cu130", "cu132", driver("580.65", "8.9"), [], ""),
        ("cu130", "cu134", driver("580.65", "8.9"), [], ""),
        ("cu130", "cu126", driver("580.65", "8.9"), [], ""),
        ("cu130", "cu140", driver("580.65", "8.9"), [], "needs a driver for CUDA 14"),
        ("cu130", "cu140", driver("640.10", "8.9", cuda="13.5"), [], "needs a driver for CUDA 14"),
        ("cu130", "cu140", driver("700.10", "8.9", cuda="14.1"), [], ""),
        ("cu130", "cu140", driver("700.10", "8.9"), [], ""),
        ("cu130", "cu130", driver("580.65", "7.5"), ["sm_80", "sm_90"], "has no code"),
        ("cu130", "cu126", driver("580.65", "12.0"), [], "has no code"),
        ("cu130", "cu126", driver("580.65", "12.0"), ["compute_90"], ""),
        ("cu130", "cu132", driver("580.65", "6.1", "12.0"), [], ""),
        ("cu126", "cu134", driver("580.65", "6.1", "8.6"), [], "has no code"),
        ("cu126", "cu132", driver("570.86", "8.6"), [], "needs driver 580"),
        ("cu130", "cpu", driver("580.65", "8.9"), [], "cannot use the A card"),
        ("cpu", "cu132", Driver(), [], ""),
        ("rocm7.2", "cu132", Driver(), [], "may not suit"),
        # For another machine, or a driver that is yet to be updated.
        ("cu130", "cu130", driver("570.86", "8.6"), [], ""),
        ("cu130", "cu132", Driver(), [], ""),
        ("cu126", "cu128", Driver(), [], "has no code"),
        ("cu128", "cu130", Driver(), [], "needs driver 580"),
        ("cu130", "cpu", Driver(), [], "cannot use"),
    ],
)
def test_a_build_is_judged_by_what_it_can_do(planned, arrived, found, code, problem):
    said = suitability.shortfall(arrived, planned, LINUX, found, code)
    assert said.startswith(problem)
    assert bool(said) == bool(problem)


@pytest.mark.parametrize(
    "wishes",
    [
        ("cuda", ""),
        ("cpu; ls", ""),
        ("cpu", "new"),
        ("2.5.1", ""),
        ("cu118", "2.14"),
        ("cu126", "2.15"),
        ("cpu", "2.8.0+cu129"),
        ("auto", "+cu126"),
        ("auto", "<2.6"),
        ("auto", ">2.9,<2.8"),
        ("auto", "2.7 --user"),
        ("auto", "torch @ file:///torch.whl"),
    ],
)
def test_a_wish_that_cannot_be_met_is_refused(wishes):
    with pytest.raises(RetorchError) as caught:
        builds.choose(LINUX, Driver(), *wishes)
    assert caught.value.kind == "argument"


def test_a_wish_that_will_not_run_is_warned_of():
    card, old_driver = builds.choose(LINUX, driver("535.104.05", "6.1"), "cu130").warnings
    assert "no code for the A card" in card
    assert "needs driver 580" in old_driver


def test_code_runs_on_later_cards_of_its_family_and_ptx_on_any_later_one():
    cards = ("6.1", "8.0", "8.9", "9.0", "12.0")
    code = ["sm_60", "sm_86", "sm_90a"]
    assert [card for card in cards if suitability.has_code_for(code, card)] == ["6.1", "8.9", "9.0"]
    assert suitability.has_code_for(["compute_90"], "12.0")


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script")
def test_an_old_nvidia_smi_is_read_without_the_field_that_it_lacks(tmp_path, monkeypatch):
    script = tmp_path / "nvidia-smi"
    script.write_text(
        '#!/bin/sh\ncase "$1" in *compute_cap*) echo Field is not valid; exit 2;; esac\n'
        'echo "GPU-1, 470.57.02, 8192, 8000, 192, [Not Supported], Quadro, rev. 2"\n'
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setitem(sys.modules, "pynvml", None)
    found = nvidia.read()
    (card,) = found.cards
    assert (found.source, found.driver) == ("nvidia-smi", "470.57.02")
    assert (card.name, card.capability, card.total_bytes) == ("Quadro, rev. 2", "", 8 * 2**30)
    assert math.isnan(card.utilisation)
