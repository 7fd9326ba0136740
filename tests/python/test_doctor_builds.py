import math
import os
import sys

import pytest

from retorch.conditions import RetorchError
from retorch.devices import nvidia
from retorch.doctor import builds
from retorch.doctor.snapshot import Card, Driver, System

LINUX, WINDOWS = System("Linux", machine="x86_64"), System("Windows", machine="x86-64")
ARM = System("Linux", machine="aarch64")
INDEX = "https://download.pytorch.org/whl/"


def driver(version, *capabilities):
    return Driver("NVML", version, cards=[Card("A card", capability=each) for each in capabilities])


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
        (("rocm6.4", ""), ("rocm6.4", "torch>=2.6")),
    ],
)
def test_wishes_are_met(wishes, expected):
    plan = builds.choose(LINUX, driver("580.95.05", "8.6"), *wishes)
    assert (plan.build, plan.requirement) == expected
    assert plan.index == ("" if wishes[0] == "2.7.1" else INDEX + plan.build)


@pytest.mark.parametrize("wishes", [("cuda", ""), ("cpu; ls", ""), ("cpu", "new"), ("2.5.1", ""), ("cu118", "2.14")])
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
    assert [card for card in cards if builds.has_code_for(["sm_60", "sm_86", "sm_90a"], card)] == ["6.1", "8.9", "9.0"]
    assert builds.has_code_for(["compute_90"], "12.0")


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
