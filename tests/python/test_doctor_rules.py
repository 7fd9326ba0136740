import json
import random
import re
import shlex
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest

from retorch.conditions import RetorchError
from retorch.doctor import children, compare, report, snapshot

FOLDER = Path(__file__).parents[1] / "testthat" / "fixtures" / "snapshots"
PIP = "~/envs/torch/bin/python -m pip install"
INDEX = "--index-url https://download.pytorch.org/whl/"

# The root cause of each snapshot, and what its fix must say.
FAILING = {
    "apple-rosetta": ("rosetta", "arm64 build of R"),
    "apple-second-openmp": ("second_openmp", "Resources/lib/libomp.dylib ~/'envs/my torch/lib/python3.12/site-"),
    "card-busy": ("device_busy", "nvidia-smi"),
    "card-full": ("card_full", "nvidia-smi"),
    "conda-mkl": ("conda_mkl", "LD_PRELOAD=~/miniforge3/envs/torch/lib/libtorch_global_deps.so rstudio"),
    "container-lost-gpu": ("container_lost_gpu", "Restart the container"),
    "container-without-gpu": ("container_without_gpu", "docker run --gpus all"),
    "driver-418": ("driver_too_old", "ubuntu-drivers install"),
    "driver-470": ("driver_too_old", f"{PIP} --force-reinstall 'torch>=2.6,<2.8' {INDEX}cu118"),
    "driver-535": ("driver_too_old", f"{INDEX}cu126"),
    "driver-hangs": ("driver_hangs", "dmesg"),
    "driver-not-loaded": ("no_driver", "sudo modprobe nvidia"),
    "error-802": ("error_802", "nvidia-fabricmanager"),
    "error-803": ("error_803", "sudo reboot"),
    "error-804": ("error_804", "Take /usr/local/cuda-13.0/compat off LD_LIBRARY_PATH"),
    "error-999": ("error_999", "modprobe nvidia_uvm"),
    "glibcxx": ("old_libstdcxx", "LD_PRELOAD=~/miniforge3/envs/torch/lib/libstdc++.so.6 rstudio"),
    "import-kills-only-r": ("import_aborts", "pt_compare()"),
    "import-kills-r": ("import_aborts", f"{PIP} --force-reinstall"),
    "kepler-k80": ("card_too_old", 'pt_install("cpu")'),
    "measured-h200-earlier-fault": ("earlier_fault", "Restart R"),
    "measured-h200-stub": ("shadowed_libcuda", "lib/stubs off LD_LIBRARY_PATH"),
    "measured-h200-visible-empty": ("hidden_devices", "Sys.unsetenv"),
    "measured-h200-visible-twice": ("bad_visible_devices", 'CUDA_VISIBLE_DEVICES = "0"'),
    "no-driver": ("no_driver", "ubuntu-drivers install"),
    "no-python": ("no_python", 'RETICULATE_PYTHON = "managed"'),
    "no-torch": ("no_torch", f"{PIP} 'torch>=2.11' numpy"),
    "old-python": ("old_python", 'RETICULATE_PYTHON = "managed"'),
    "other-environments-libtorch": ("shadowed_library", "Take /opt/conda/lib off LD_LIBRARY_PATH"),
    "project-venv": ("project_venv", 'RETICULATE_PYTHON = "managed"'),
    "quadro-p2000": ("wrong_build", f"'torch>=2.6,<2.15' {INDEX}cu126"),
    "rstudio-fails": ("cpu_build", "~/.virtualenvs/r-reticulate/bin/python -m pip install --force-reinstall"),
    "rtx-5090-cu126": ("wrong_build", "Install the cu130 build"),
    "rtx-5090-driver-570": ("wrong_build", f"'torch>=2.7,<2.12' {INDEX}cu128"),
    "second-libtorch": ("second_libtorch", "only one of torch and retorch"),
    "second-openmp": ("second_openmp", "LD_PRELOAD=~/miniforge3/envs/torch/lib/libiomp5.so"),
    "server-toolkit-shadows-cudnn": ("shadowed_library", "off `rsession-ld-library-path`"),
    "several-environments": ("wrong_python", 'RETICULATE_PYTHON = "~/envs/torch/bin/python"'),
    "slurm-job-without-gpu": ("job_without_gpu", "srun --gres=gpu:1"),
    "toolkit-shadows-cudnn": ("shadowed_library", "env -u LD_LIBRARY_PATH rstudio"),
    "visible-empty": ("hidden_devices", 'Sys.unsetenv("CUDA_VISIBLE_DEVICES")'),
    "visible-invalid": ("bad_visible_devices", 'CUDA_VISIBLE_DEVICES = "0"'),
    "visible-too-late": ("set_too_late", "Restart R"),
    "volta-v100": ("wrong_build", 'pt_install("cu126")'),
    "windows-940mx": (
        "cpu_build",
        f'my env\\Scripts\\python.exe" -m pip install --force-reinstall "torch>=2.6,<2.15" {INDEX}cu126',
    ),
    "windows-cpu-wheel": ("cpu_build", 'Command Prompt:\n"C:\\Program Files\\Ann\'s Python\\python.exe" -m pip'),
    "windows-no-cpp-runtime": ("no_cpp_runtime", "winget install --exact --id Microsoft.VCRedist.2015+.x64"),
    "windows-rstudio-runtime": ("fails_in_rstudio", "winget upgrade --exact --id Posit.RStudio"),
    "windows-rstudio-session": ("fails_in_rstudio", "Use R outside RStudio"),
    "windows-spilling": ("spilling", "torch$cuda$set_per_process_memory_fraction(0.9, 0)"),
    "wrong-product": ("shadowed_blas", "update-alternatives"),
    "wsl-shadowed-libcuda": ("shadowed_libcuda", "LD_PRELOAD=/usr/lib/wsl/lib/libcuda.so.1 rstudio"),
}
# The device that is proved, and the notes.
HEALTHY = {
    "apple-openmp-unused": ("mps", ["second_openmp"]),
    "apple-silicon": ("mps", []),
    "healthy-h100": ("cuda:0", []),
    "healthy-rocm": ("cuda:0", []),
    "measured-h200-healthy": ("cuda:0", []),
    "no-gpu": ("cpu", []),
    "no-gpu-cuda-build": ("cpu", ["no_gpu"]),
    "terminal-works": ("cuda:0", []),
    "two-cards-one-hidden": ("cuda:0", ["some_hidden"]),
    "windows-onedrive": ("cuda:0", ["synced_folder"]),
}


def facts(name):
    return snapshot.read(str(FOLDER / f"{name}.json"))


def evidence(name, topic):
    checks = report.diagnose(facts(name))["checks"]
    return checks["evidence"][checks["id"].index(topic)]


def test_every_snapshot_has_an_expectation_and_says_where_it_is_from():
    assert {path.stem for path in FOLDER.glob("*.json")} == {*FAILING, *HEALTHY}
    for name in {*FAILING, *HEALTHY}:
        assert facts(name).origin == ("measured" if name.startswith("measured-") else "constructed")


@pytest.mark.parametrize("name", FAILING)
def test_the_root_cause_comes_first_and_alone(name):
    cause, fix = FAILING[name]
    result = report.diagnose(facts(name))
    assert [finding["cause"] for finding in result["findings"] if finding["status"] == "fail"] == [cause]
    assert (result["cause"], result["healthy"], result["checks"]["status"][0]) == (cause, False, "fail")
    assert fix in result["checks"]["fix"][0]


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_machine_fails_nothing(name):
    result = report.diagnose(facts(name))
    assert (result["device"], [finding["cause"] for finding in result["findings"]]) == HEALTHY[name]
    assert result["healthy"]
    assert "fail" not in result["checks"]["status"]


def test_the_evidence_names_the_facts():
    assert evidence("driver-470", "toolkits").startswith(
        "cuda-10.0, cuda-10.1, cuda-10.2, cuda-11.0, cuda-11.1, nvcc 9.1; irrelevant"
    )
    assert "'./venv' existing" in evidence("project-venv", "python")
    assert "libcuda.so.535.183.01 in place of" in evidence("wsl-shadowed-libcuda", "libraries")
    visible, hidden = evidence("two-cards-one-hidden", "cards").splitlines()
    assert visible.startswith("cuda:0 (current) NVIDIA GeForce RTX 3090, capability 8.6")
    assert hidden.startswith("(hidden) NVIDIA RTX A6000")


@pytest.mark.parametrize("path", ["/a b/$(touch x)/`y`;'z'/python", "~/it's; rm/python", "-rf"])
def test_a_path_stays_one_word_in_a_command(path):
    known = facts("no-torch")
    known.python.path = path
    assert shlex.split(report.diagnose(known)["findings"][0]["command"])[:2] == [path, "-m"]


@pytest.mark.parametrize("name", FAILING)
def test_no_cure_starts_a_program_that_the_user_does_not_have(name):
    known = facts(name)
    known.r.late_library_path = ["/opt/late"]
    known.r.front_end = "RStudio Server"
    for finding in report.diagnose(known)["findings"]:
        assert not re.search(r"LD_[A-Z_]*=|env -u|rstudio$", finding["command"])
    known.r.front_end = "a terminal"
    assert not any(finding["command"].endswith("rstudio") for finding in report.diagnose(known)["findings"])


def test_spilling_is_a_note_when_it_is_past_or_anothers_and_no_fault_of_linux():
    def found():
        return [(each["cause"], each["status"]) for each in report.diagnose(known)["findings"]]

    known = facts("windows-spilling")
    known.session_probe.cards[0].held_bytes = 2**20
    assert found() == [("spilling", "note")]
    known.session_probe.cards[0].peak_bytes = 2**20
    assert "Other programs" in report.diagnose(known)["findings"][0]["evidence"]
    known.system.os = "Linux"
    assert found() == []
    known.system.wsl = True
    assert found() == [("spilling", "note")]


@pytest.mark.parametrize(("capability", "driver"), [("8.7", "540.4.0"), ("7.5", "580.95.05")])
def test_an_arm_card_that_no_build_suits_is_not_sent_to_one(capability, driver):
    known = facts("volta-v100")
    known.system.machine, known.driver.version = "aarch64", driver
    known.probe.cuda, known.probe.architectures = "12.6", ["sm_80", "sm_90"]
    for card in (*known.driver.cards, *known.probe.cards):
        card.capability = capability
    assert report.diagnose(known)["cause"] == "no_build"


def test_another_environment_with_a_later_build_is_offered_if_the_driver_runs_it():
    known = facts("several-environments")
    known.driver.version = "580.65"
    for cuda, cause in (("13.4", "wrong_python"), ("14.0", "cpu_build")):
        known.python.others = [snapshot.Environment("/envs/new/bin/python", "2.20.0", cuda)]
        assert report.diagnose(known)["cause"] == cause


def test_a_build_from_pypi_that_is_too_new_for_the_driver_is_not_advised_again():
    known = facts("driver-535")
    known.driver.version, known.probe.cuda = "580.65", "14.0"
    known.probe.gpu_error = re.sub("version [0-9]+", "version 13000", known.probe.gpu_error)
    assert report.diagnose(known)["findings"][0]["command"].endswith(f"{INDEX}cu130")


def test_a_build_is_not_advised_for_a_python_that_it_has_no_wheel_for():
    known = facts("driver-470")
    known.probe.python_version = "3.14.2"
    assert report.diagnose(known)["findings"][0]["command"] == 'pt_install("cu118")'


def test_macos_13_is_sent_to_the_last_torch_that_uses_its_gpu():
    known = facts("apple-silicon")
    known.system.release, known.probe.device, known.probe.torch = "22.6.0", "cpu", "2.10.0"
    assert "'torch>=2.6,<2.9'" in report.diagnose(known)["findings"][0]["command"]


def test_a_variable_that_misleads_python_or_reticulate_is_named():
    known = facts("no-python")
    known.variables = {"PYTHONHOME": "/nope"}
    assert report.diagnose(known)["findings"][0]["command"] == 'Sys.unsetenv("PYTHONHOME")'
    known = facts("no-gpu")
    known.variables, known.python.chosen_by = {"RETICULATE_PYTHON": "/envs/torch/"}, "py_require()"
    assert '"/envs/torch/bin/python"' in report.diagnose(known)["findings"][0]["command"]


def test_a_driver_that_finds_no_card_is_not_called_missing():
    known = facts("driver-not-loaded")
    known.driver.error = "No devices were found"
    assert report.diagnose(known)["cause"] == "no_device"


def test_an_environment_without_pip_gets_a_command_that_works_there():
    known = facts("no-torch")
    known.python.installer = "uv"
    assert report.diagnose(known)["findings"][0]["command"].startswith("uv pip install --python ~/envs/torch")


def test_a_file_cannot_steer_the_terminal_or_add_a_line_to_a_command():
    data = asdict(facts("no-torch"))
    data["python"]["path"] = "/x\x1b[2J\nrm -rf ~\u202e"
    command = report.diagnose(snapshot.from_data(data))["findings"][0]["command"]
    assert command.isprintable()


WHOLE = (FOLDER / "healthy-h100.json").read_text()


@pytest.mark.parametrize(
    "content",
    [
        "",
        WHOLE[:200],
        "[]",
        '{"a": 1}',
        "[" * 10**5,
        WHOLE + " " * 2**20,
        WHOLE.replace('"version": 1', '"version": 2'),
        WHOLE.replace('"cuda:0"', "[3]"),
        '{"format": "retorch-snapshot", "version": 1}',
    ],
    ids=range(9),
)
def test_a_damaged_file_is_a_file_error(content, tmp_path):
    (tmp_path / "s.json").write_text(content)
    with pytest.raises(RetorchError) as caught:
        snapshot.read(str(tmp_path / "s.json"))
    assert caught.value.kind == "file"


def test_any_mixture_of_facts_gets_a_report():
    draw = random.Random(1)
    pool = [asdict(facts(name)) for name in sorted({*FAILING, *HEALTHY})]

    def mixed(values):
        if isinstance(values[0], dict) and all(value.keys() == values[0].keys() for value in values):
            return {key: mixed([value[key] for value in values]) for key in values[0]}
        return (
            draw.choice(["", "?", "9" * 30])
            if isinstance(values[0], str) and draw.random() < 0.05
            else draw.choice(values)
        )

    for _ in range(1500):
        x, y = (snapshot.from_data(mixed(draw.sample(pool, 3))) for _ in "xy")
        result = report.diagnose(x)
        assert result["healthy"] == ("fail" not in result["checks"]["status"])
        assert result["healthy"] or result["checks"]["fix"][0]
        assert json.dumps(compare.compare(x, y))


def test_a_comparison_leads_with_the_cause_and_leaves_out_the_rest():
    def differences(x, y):
        return compare.compare(facts(x), facts(y))["differences"]["what"]

    assert differences("rstudio-fails", "terminal-works") == [
        "Python", "CONDA_PREFIX", "RETICULATE_PYTHON", "torch", "PYTORCH_ALLOC_CONF",
    ]  # fmt: skip
    assert differences("visible-empty", "terminal-works")[0] == "CUDA_VISIBLE_DEVICES"
    assert differences("wsl-shadowed-libcuda", "terminal-works")[0] == "libcuda"
    assert differences("healthy-h100", "healthy-h100") == []


def test_the_doctor_imports_nothing_that_needs_installing():
    code = f"import sys; sys.path[0] = {children.HELPER!r}; import retorch.doctor.main"
    assert subprocess.run([sys.executable, "-S", "-E", "-c", code]).returncode == 0
