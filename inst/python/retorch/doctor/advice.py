"""What to do about each finding, on the machine where it was found. Pure."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from retorch import installing, shells
from retorch.conditions import RetorchError
from retorch.doctor import advice_libraries, builds, matrix
from retorch.doctor.findings import Finding, Fix, found_cuda
from retorch.doctor.snapshot import Snapshot

_DRIVERS = "https://www.nvidia.com/drivers"
_SYSTEM_FOLDERS = ("/usr/bin/", "/bin/", "/opt/homebrew/")
_MANAGED = 'Sys.setenv(RETICULATE_PYTHON = "managed")'
_AT_START = "Restart R, and before anything else run this (or set the variable in .Renviron):"
_JOBS = {
    "Slurm": "srun --gres=gpu:1 --pty R",
    "PBS": "qsub -I -l select=1:ngpus=1",
    "LSF": 'bsub -Is -gpu "num=1" R',
}
_CONTAINERS = {
    "Docker": Fix(
        "Install the NVIDIA Container Toolkit on the host, and start your IMAGE so:", "docker run --gpus all IMAGE"
    ),
    "Podman": Fix("Start your IMAGE with the card:", "podman run --device nvidia.com/gpu=all IMAGE"),
    "Apptainer": Fix("Start your IMAGE with the card:", "apptainer exec --nv IMAGE R"),
    "Kubernetes": Fix("Ask for one in the pod's specification:", "resources: {limits: {nvidia.com/gpu: 1}}"),
}
_FIXED = {
    "rosetta": Fix("Install the arm64 build of R, and in it run:", "pt_install()"),
    "intel_mac": Fix("Use Linux, Windows or a Mac with Apple silicon."),
    "python_home": Fix("Remove it from .Renviron or your shell's profile. For now:", 'Sys.unsetenv("PYTHONHOME")'),
    "not_downloaded": Fix("Download them now, and then ask the doctor again:", "pt_device()"),
    "second_libtorch": Fix("Restart R, and use only one of torch and retorch. The other can run in `callr::r()`."),
    "import_hangs": Fix("A slow network drive can do this. Give it more time:", "pt_doctor(timeout = 600)"),
    "container_lost_gpu": Fix("This follows a reload of systemd on the host. Restart the container."),
    "error_802": Fix("Start it:", "sudo systemctl start nvidia-fabricmanager"),
    "hidden_devices": Fix(
        "Remove it from .Renviron or your shell's profile. For now, restart R and first run:",
        'Sys.unsetenv("CUDA_VISIBLE_DEVICES")',
    ),
    "bad_visible_devices": Fix(_AT_START, 'Sys.setenv(CUDA_VISIBLE_DEVICES = "0")'),
    "some_hidden": Fix("If that is not meant, restart R and first run:", 'Sys.unsetenv("CUDA_VISIBLE_DEVICES")'),
    "set_too_late": Fix("Restart R, and set it before the first use of retorch, best in .Renviron."),
    "earlier_fault": Fix("Restart R. To find the call at fault, first run:", 'Sys.setenv(CUDA_LAUNCH_BLOCKING = "1")'),
    "stale_session": Fix("Restart R."),
    "card_too_old": Fix("Use the CPU, or a card of compute capability 5.0 or more.", 'pt_install("cpu")'),
    "amd_card": Fix(
        f'To use it, give `pt_install()` a ROCm build that pytorch.org lists, such as "{matrix.SUGGESTED_ROCM}".'
    ),
    "device_busy": Fix(
        "Another process holds the card for itself. Wait for it, or end it. This lists them:", "nvidia-smi"
    ),
    "card_full": Fix(
        "Other processes have filled the card. Wait for them, or end them. This lists them:", "nvidia-smi"
    ),
    "no_build": Fix(
        "For a Jetson, install the torch that NVIDIA publishes for its JetPack. Else build torch from source, or use "
        "the CPU:",
        'pt_install("cpu")',
    ),
    "synced_folder": Fix(
        "Install outside OneDrive, and point RETICULATE_PYTHON there:",
        'pt_install(envname = file.path(Sys.getenv("USERPROFILE", Sys.getenv("HOME")), ".virtualenvs", "r-retorch"))',
    ),
    "no_gpu": Fix(""),
}


def fix(finding: Finding, facts: Snapshot) -> Fix:
    return _FIXED.get(finding.cause) or _BY_MACHINE[finding.cause](finding, facts)


def _plan(finding: Finding, facts: Snapshot) -> builds.Plan:
    driver = replace(facts.driver, cards=facts.driver.cards or facts.probe.cards)
    if found := found_cuda(facts):
        driver = replace(driver, version="", cuda=str(found[0]))
    plan = builds.choose(facts.system, driver)
    is_later = matrix.numbers(facts.probe.cuda) > matrix.cuda_of(plan.build)
    if finding.cause in ("wrong_build", "driver_too_old") and is_later and plan.spare_index:
        # PyPI would serve the same again.
        plan.index = plan.spare_index
    return plan


def _install_torch(finding: Finding, facts: Snapshot) -> Fix:
    try:
        plan = _plan(finding, facts)
    except RetorchError as error:
        return Fix(" ".join(error.hints))
    if plan.build == "cpu" and finding.cause in ("cpu_build", "wrong_build", "driver_too_old"):
        update = _install_driver(finding, facts)
        then = " Then ask the doctor again." if finding.cause != "driver_too_old" else ""
        return Fix(f"No build of torch runs on this card with this driver.{then} {update.words}", update.command)
    cards = [matrix.numbers(card.capability) for card in facts.driver.cards]
    if finding.cause == "wrong_build" and max(cards, default=()) >= (matrix.NEWEST_FAMILY + 1,):
        return Fix("Give `pt_install()` the newest CUDA build that pytorch.org lists, and restart R.")
    words = f"Install the {plan.build} build"
    if finding.cause == "driver_too_old":
        words = f"Update the driver, or keep it and install the {plan.build} build"
    # Neither reticulate's own environments nor the operating system's Python are for pip to change.
    is_foreign = facts.python.chosen_by == "py_require()" or facts.python.path.startswith(_SYSTEM_FOLDERS)
    if is_foreign or not plan.admits_python(facts.probe.python_version):
        wish = shells.r_text(plan.build) if plan.index else ""
        return Fix(f"{words} into an environment of its own, and restart R:", f"pt_install({wish})")
    is_missing = facts.probe.problem == "missing"
    # PyTorch's index has numpy too. Without --force-reinstall, pip keeps another build of the same version.
    wanted = [plan.requirement, "numpy"] if is_missing else ["--force-reinstall", plan.requirement]
    index = ["--index-url", plan.index] if plan.index else []
    return Fix(f"{words} from a terminal, and restart R:", *_pip(facts, *wanted, *index))


def _pip(facts: Snapshot, *arguments: str) -> shells.Command:
    """Installs into the very Python that R uses."""
    return installing.pip(facts.system.os, facts.python.path, facts.python.installer, *arguments)


def _no_mps(finding: Finding, facts: Snapshot) -> Fix:
    if matrix.has_mps(matrix.OLDEST, facts.system) and not matrix.has_mps(
        matrix.numbers(facts.probe.torch), facts.system
    ):
        cure = _install_torch(finding, facts)
        return cure._replace(words=f"This torch needs macOS 14 for the GPU, and 2.8 does not. {cure.words}")
    return Fix("Update macOS, and run R outside a virtual machine.")


def _install_driver(_: Finding, facts: Snapshot) -> Fix:
    if facts.system.wsl:
        return Fix(
            f"Install the newest driver in Windows, from {_DRIVERS}, and none in WSL. Then:", "wsl.exe --shutdown"
        )
    if facts.system.os == "Windows":
        return Fix(f"Install the newest driver for the card from {_DRIVERS}, and reboot.")
    if facts.system.container and not facts.driver.error:
        return Fix("The driver comes from the host: install or update it there, and give the container the GPU.")
    if facts.driver.error:
        return Fix(
            "Load it. If that fails, as after a kernel update or under Secure Boot, install the driver again.",
            "sudo modprobe nvidia",
        )
    return Fix("Install your distribution's NVIDIA driver, and reboot. On Ubuntu:", "sudo ubuntu-drivers install")


def _other_python(finding: Finding, facts: Snapshot) -> Fix:
    if finding.remedy:
        return Fix(_AT_START, f"Sys.setenv(RETICULATE_PYTHON = {shells.r_text(finding.remedy)})")
    return Fix("Let reticulate provide a Python with PyTorch. " + _AT_START, _MANAGED)


def _spilling(finding: Finding, facts: Snapshot) -> Fix:
    panel = ', or choose "Prefer No Sysmem Fallback" in the NVIDIA Control Panel' * (not facts.system.wsl)
    words = "Use a smaller batch, free tensors with `rm()` and `pt_gc()`, and close other programs that use the card. "
    return Fix(f"{words}For an out-of-memory error in place of the crawl, run this first{panel}:", finding.remedy)


def _broken(finding: Finding, facts: Snapshot) -> Fix:
    # Python alone may have imported torch, and only then have met another fault, such as a missing driver.
    if facts.plain_probe.works() or (finding.topic == "torch" and facts.plain_probe.torch):
        return Fix(
            "Something that R has loaded is in the way. See how this R differs from a clean one:", "pt_compare()"
        )
    return _install_torch(finding, facts)


def _reload_driver(finding: Finding, facts: Snapshot) -> Fix:
    if finding.culprit:
        return advice_libraries.right_library(finding, facts)
    if facts.system.wsl:
        return Fix("Restart WSL from Windows, and update the driver there if that does not help:", "wsl.exe --shutdown")
    if facts.system.os == "Windows":
        return Fix("Reboot, and install the driver again if that does not help.")
    where = " on the host" if facts.system.container else ""
    if finding.cause == "error_999":
        words = f"Close the programs that use the GPU and reload the driver{where}, or reboot:"
        return Fix(words, "sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm")
    if finding.cause in ("error_803", "error_804"):
        return Fix(f"The driver was updated, and the kernel still runs the old one. Reboot{where}:", "sudo reboot")
    return Fix(f"Look for hardware errors{where}, and reboot:", "sudo dmesg | grep -i -e xid -e nvrm")


def _no_device(_: Finding, facts: Snapshot) -> Fix:
    if facts.probe.hip and facts.system.os == "Linux":
        return Fix("Join the groups that may use the card, and log in again:", 'sudo usermod -aG render,video "$USER"')
    if facts.system.container in _CONTAINERS and not facts.driver.cards:
        return _CONTAINERS[facts.system.container]
    return Fix(
        "See whether the driver lists the card. If it does, check that you may open it, or reboot:", "nvidia-smi -L"
    )


def _failed_proof(finding: Finding, facts: Snapshot) -> Fix:
    is_hardware = finding.cause == "wrong_result" and facts.probe.device.startswith("cuda")
    return _reload_driver(finding, facts) if is_hardware else _broken(finding, facts)


_BY_MACHINE: dict[str, Callable[[Finding, Snapshot], Fix]] = {
    **dict.fromkeys(
        ("no_python", "python_does_not_start", "old_python", "wrong_python", "project_venv"), _other_python
    ),
    **dict.fromkeys(("no_torch", "old_torch", "cpu_build", "wrong_build", "driver_too_old"), _install_torch),
    **dict.fromkeys(
        ("old_libstdcxx", "conda_mkl", "shadowed_libcuda", "shadowed_library"), advice_libraries.right_library
    ),
    **dict.fromkeys(("import_fails", "import_aborts", "gpu_crashes"), _broken),
    **dict.fromkeys(("driver_hangs", "error_803", "error_804", "error_999", "init_failed"), _reload_driver),
    **dict.fromkeys(("proof_fails", "wrong_result"), _failed_proof),
    **dict.fromkeys(
        ("job_without_gpu", "outside_job"),
        lambda _, facts: Fix("Ask for a job with a GPU:", _JOBS.get(facts.system.scheduler, "")),
    ),
    "container_without_gpu": lambda _, facts: _CONTAINERS.get(facts.system.container, _CONTAINERS["Docker"]),
    "no_numpy": lambda _, facts: Fix("Install it, and restart R:", *_pip(facts, "numpy")),
    "numpy_mismatch": lambda _, facts: Fix(
        "Install it again, and restart R:", *_pip(facts, "--force-reinstall", "numpy")
    ),
    "late_library_path": advice_libraries.late_library_path,
    "second_openmp": advice_libraries.one_openmp,
    "fails_in_rstudio": advice_libraries.in_rstudio,
    "no_cpp_runtime": advice_libraries.cpp_runtime,
    "spilling": _spilling,
    "shadowed_module": lambda finding, _: (
        Fix("Take its folder off PYTHONPATH. For now, restart R and first run:", 'Sys.unsetenv("PYTHONPATH")')
        if finding.culprit.endswith("__init__.py")
        else Fix("Rename that file, and restart R.")
    ),
    "shadowed_blas": advice_libraries.blas,
    "no_driver": _install_driver,
    "no_device": _no_device,
    "no_mps": _no_mps,
}
