"""Rules for the driver, the cards, the build and the proofs. Pure."""

from __future__ import annotations

import re
from collections.abc import Iterator

from retorch.doctor import matrix, suitability
from retorch.doctor.findings import Finding, found_cuda, gpu_error, gpu_works, has_nvidia_signs, headline, kind_of
from retorch.doctor.snapshot import Card, Driver, Probe, Snapshot

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def access(facts: Snapshot) -> Iterator[Finding]:
    """Whether a container or a job was given a card at all."""
    system, driver = facts.system, facts.driver
    if gpu_works(facts) or driver.hung or facts.probe.hip or system.os != "Linux":
        return
    has_no_card = not driver.cards and kind_of(facts.probe.gpu_error) in ("", "no_driver", "no_device")
    is_hidden = facts.variables.get(_VISIBLE) in ("", "NoDevFiles")
    if system.scheduler and (has_no_card or (system.in_job and is_hidden)) and "ismatch" not in driver.error:
        if system.in_job:
            status = "fail" if has_nvidia_signs(facts) else "note"
            yield Finding("job_without_gpu", "system", f"This {system.scheduler} job was given no GPU.", status)
        else:
            evidence = f"This machine has no GPU to use, and is part of a {system.scheduler} cluster."
            yield Finding("outside_job", "system", evidence, "note")
    elif system.container and "Unknown Error" in driver.error and system.device_files:
        evidence = f"This {system.container} container was given a GPU, but has lost access to it."
        yield Finding("container_lost_gpu", "system", evidence)
    elif system.container and has_no_card and not driver.source and _host_has_card(facts):
        evidence = f"The host has an NVIDIA card, but this {system.container} container was started without it."
        yield Finding("container_without_gpu", "system", evidence)


def _host_has_card(facts: Snapshot) -> bool:
    return "nvidia" in facts.system.gpu_vendors or bool(facts.system.kernel_module)


def driver(facts: Snapshot) -> Iterator[Finding]:
    probe, reported = facts.probe, facts.driver
    error, kind = gpu_error(facts), kind_of(gpu_error(facts))
    compat = next((path for path in probe.libraries if "/compat/" in path), "")
    if reported.hung or (probe.ending == "timeout" and probe.stage in ("driver", "proofs")):
        yield Finding("driver_hangs", "driver", "The GPU driver did not answer within the time limit.")
    elif gpu_works(facts) or probe.hip:
        return
    elif re.search("Error 804|forward compatibility", error):
        evidence = f"Error 804: {compat or 'the loaded libcuda'} is newer than the kernel's driver, "
        yield Finding("error_804", "driver", evidence + "and this card has no forward compatibility.", culprit=compat)
    elif re.search("Error 803|driver combination", error) or "version mismatch" in reported.error.lower():
        module = f" ({facts.system.kernel_module})" if facts.system.kernel_module else ""
        evidence = f"Error 803: {compat or 'the NVIDIA library'} and the kernel's driver{module} differ in version."
        yield Finding("error_803", "driver", evidence, culprit=compat)
    elif re.search("Error 802|not yet initialized", error):
        yield Finding("error_802", "driver", "Error 802: the driver's fabric manager is not running.")
    elif re.search("Error 999|unknown error", error, re.IGNORECASE):
        yield Finding("error_999", "driver", "Error 999: the driver reports an unknown error, as after a suspend.")
    elif kind == "driver_too_old":
        major = next(iter(matrix.numbers(probe.cuda)), 0)
        found, needed = found_cuda(facts), suitability.oldest_driver(major, facts.system)
        evidence = f"The NVIDIA driver{' ' + reported.version if reported.version else ''} is too old"
        evidence += ": it supports CUDA {}.{}".format(*found) if found else ""
        evidence += f", and torch is built for CUDA {probe.cuda}" + (
            f", which needs driver {needed}." if needed else "."
        )
        yield Finding("driver_too_old", "driver", evidence)
    elif "No devices" in reported.error and not reported.cards:
        yield Finding("no_device", "cards", "The NVIDIA driver is running, but finds no card.")
    elif kind == "no_driver" or (not error and not reported.cards):
        yield from _absent_driver(facts)


def _absent_driver(facts: Snapshot) -> Iterator[Finding]:
    reported = facts.driver
    if reported.cards:
        yield Finding(
            "no_driver", "driver", "There is no NVIDIA driver for CUDA: the card is listed, but libcuda is missing."
        )
    elif reported.error:
        evidence = f"No NVIDIA driver is running, though its tools are installed: {headline(reported.error)}"
        yield Finding("no_driver", "driver", evidence)
    elif _host_has_card(facts) and not reported.source:
        yield Finding("no_driver", "driver", "The machine has an NVIDIA card, but no NVIDIA driver.")
    elif facts.probe.cuda and not reported.source:
        yield Finding("no_gpu", "driver", "There is no NVIDIA driver, and no card that would need one.", "note")


def visibility(facts: Snapshot) -> Iterator[Finding]:
    value, cards = facts.variables.get(_VISIBLE), facts.driver.cards
    if value is None or not has_nvidia_signs(facts):
        return
    shown, bad = _visible(value, cards)
    said = f'{_VISIBLE} is "{value}"'
    if facts.probe.cards:
        hidden = len(cards) - len(facts.probe.cards)
        if bad is not None:
            yield Finding("bad_visible_devices", "variables", f'{said}: "{bad}" hides itself and all after it.', "note")
        elif hidden > 0:
            yield Finding("some_hidden", "variables", f"{said}, which hides {hidden} of {len(cards)} cards.", "note")
    elif shown or not _may_be_hidden(facts.probe):
        return
    elif bad and "," in bad:
        yield Finding("bad_visible_devices", "variables", f"{said}, which names a card twice.")
    elif bad in ("", "-1"):
        yield Finding("hidden_devices", "variables", f"{said}, which hides every card.")
    else:
        present = f"this machine has {len(cards)}, counted from 0" if cards else "cards are named by number or UUID"
        yield Finding("bad_visible_devices", "variables", f'{said}, but "{bad}" names no card: {present}.')


def _may_be_hidden(probe: Probe) -> bool:
    return kind_of(probe.gpu_error) in ("", "no_device") or "invalid device ordinal" in probe.gpu_error


def _visible(value: str, cards: list[Card]) -> tuple[int, str | None]:
    """How many cards the value shows, and the entry at which CUDA stops reading it."""
    seen: list[str] = []
    for entry in (each.strip() for each in value.split(",")):
        if entry in seen:
            return 0, f"{entry},{entry}"
        number = re.match("[0-9]{1,9}", entry)
        is_uuid = entry.startswith("GPU-") and (not cards or any(card.uuid.startswith(entry) for card in cards))
        if not (is_uuid or entry.startswith("MIG-") or (number and (not cards or int(number[0]) < len(cards)))):
            return len(seen), entry if entry or not seen else None
        seen.append(entry)
    return len(seen), None


def build(facts: Snapshot) -> Iterator[Finding]:
    probe = facts.probe
    cards = probe.cards or facts.driver.cards
    if not probe.torch or probe.hip:
        return
    if not probe.cuda:
        if cards:
            yield _unless_too_old(
                facts, "cpu_build", f"torch {probe.torch} is a CPU-only build, and cannot use the {cards[0].name}."
            )
        elif "/dev/kfd" in facts.system.device_files:
            yield Finding("amd_card", "torch", "There is an AMD GPU, and this is no ROCm build of torch.", "note")
        return
    name = matrix.cuda_build(probe.cuda)
    misfits = suitability.judge(name, facts.system, Driver(cards=cards), probe.architectures).lacking
    if kind_of(gpu_error(facts)) == "unsupported_gpu":
        misfits = misfits or cards
    if misfits and not (gpu_works(facts) and len(misfits) == len(cards)):
        card = misfits[0]
        evidence = f"The {name} build of torch {probe.torch.partition('+')[0]} has no code for the {card.name} "
        finding = _unless_too_old(facts, "wrong_build", evidence + f"(compute capability {card.capability}).")
        finding.status = "note" if gpu_works(facts) else "fail"
        yield finding


def _unless_too_old(facts: Snapshot, cause: str, evidence: str) -> Finding:
    cards = facts.driver.cards or facts.probe.cards
    known = [matrix.numbers(card.capability) for card in cards]
    if all(() < card < matrix.OLDEST_CARD for card in known):
        evidence = (
            f"The {cards[0].name} (compute capability {cards[0].capability}) is older than any build of torch 2.6."
        )
        return Finding("card_too_old", "cards", evidence)
    # A Jetson's driver comes with its system, so only there does the driver count.
    driver = Driver(version=facts.driver.version if set(known) & set(suitability.JETSONS) else "", cards=cards)
    has_build = any(suitability.judge(name, facts.system, driver).served for name in matrix.CUDA_BUILDS)
    if matrix.is_arm(facts.system) and not has_build:
        evidence = (
            f"No build of torch for Arm has code for the {cards[0].name} ({cards[0].capability}) with this driver."
        )
        return Finding("no_build", "cards", evidence)
    return Finding(cause, "torch", evidence)


def device(facts: Snapshot) -> Iterator[Finding]:
    probe, error = facts.probe, gpu_error(facts)
    failure = probe.failure()
    expects_gpu = has_nvidia_signs(facts) or (probe.hip and "amd" in facts.system.gpu_vendors)
    if probe.ending == "crash" and probe.stage in ("driver", "proofs"):
        yield Finding("gpu_crashes", "kernel", f"Using the device kills the process: {headline(probe.output)}")
    elif kind_of(probe.gpu_error) == "no_device" and "No devices" not in facts.driver.error:
        evidence = "The driver answers, but shows no device to this process."
        yield Finding("no_device" if expects_gpu else "no_gpu", "cards", evidence, "fail" if expects_gpu else "note")
    elif probe.gpu_error and kind_of(probe.gpu_error) not in ("no_driver", "no_device"):
        yield Finding("init_failed", "driver", f"The GPU driver failed to start: {headline(error)}")
    elif facts.system.os == "Darwin" and probe.device == "cpu":
        yield Finding("no_mps", "cards", "PyTorch finds no Apple GPU, as in a virtual machine or an old macOS.", "note")
    if failure is None:
        return
    cause = {"device_busy": "device_busy", "out_of_memory": "card_full"}.get(kind_of(failure.error), "proof_fails")
    if failure.wrong:
        yield Finding("wrong_result", failure.name, f"On {failure.device}, {failure.wrong}.")
    else:
        cause = "numpy_mismatch" if "numpy" in failure.error.lower() else cause
        yield Finding(cause, failure.name, f"On {failure.device}: {headline(failure.error)}")


def session(facts: Snapshot) -> Iterator[Finding]:
    """Where the user's own R differs from a fresh one."""
    own, fresh = facts.session_probe, facts.probe
    if not own.stage:
        return
    failure = own.failure()
    hides = _may_be_hidden(own) and _may_be_hidden(fresh)
    is_sticky = failure and kind_of(failure.error) in ("device_assert", "kernel_fault")
    if own.earlier_fault or (failure and is_sticky and fresh.works()):
        fault = headline(own.earlier_fault or (failure.error if failure else ""))
        yield Finding("earlier_fault", "session", f"An earlier fault has ruined the GPU for this R process: {fault}")
    elif own.torch and fresh.torch and own.torch != fresh.torch:
        yield Finding(
            "stale_session", "session", f"This R still runs torch {own.torch}, and {fresh.torch} is installed."
        )
    elif hides and own.torch and fresh.stage == "done" and [c.uuid for c in own.cards] != [c.uuid for c in fresh.cards]:
        evidence = f"{_VISIBLE} was changed after CUDA had started, which is too late: this R sees "
        yield Finding(
            "set_too_late", "session", evidence + f"{_listed(own.cards)}, a fresh one {_listed(fresh.cards)}."
        )
    elif fresh.works() and not own.works():
        reason = headline(own.gpu_error or own.detail or (failure.error or failure.wrong if failure else ""))
        yield Finding("stale_session", "session", f"A fresh R works, and this one does not: {reason}")


def _listed(cards: list[Card]) -> str:
    return " and ".join(f"{card.name} ({card.uuid[:12]})" for card in cards) or "no card"
