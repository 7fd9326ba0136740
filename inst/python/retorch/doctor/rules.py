"""From facts to findings, the root cause first. Pure."""

from __future__ import annotations

from retorch.doctor import rules_gpu, rules_platform, rules_python
from retorch.doctor.findings import Finding
from retorch.doctor.snapshot import Snapshot

# A fault comes before those that it can cause.
_RULES = (
    rules_platform.rstudio,
    rules_gpu.session,
    rules_python.python,
    rules_python.libraries,
    rules_platform.cpp_runtime,
    rules_python.importing,
    rules_gpu.access,
    rules_gpu.driver,
    rules_gpu.visibility,
    rules_gpu.build,
    rules_gpu.device,
    rules_platform.spilling,
    rules_platform.unloaded_openmp,
    rules_platform.synced_folder,
)

# What only repeats another finding, and the findings that explain it.
_PLACEMENT = {"job_without_gpu", "outside_job", "container_without_gpu", "container_lost_gpu"}
_SHADOWS = {"old_libstdcxx", "second_openmp", "conda_mkl", "shadowed_library", "second_libtorch"}
_SHADOWS |= {"no_cpp_runtime", "fails_in_rstudio"}
_DRIVER = {"driver_hangs", "driver_too_old", "error_802", "error_803", "error_804", "error_999", "no_driver"}
_HIDING = {"hidden_devices", "bad_visible_devices"}
_EXPLAINED_BY = {
    **dict.fromkeys(_DRIVER | _HIDING | {"no_gpu"}, _PLACEMENT | {"shadowed_libcuda"}),
    **dict.fromkeys(("no_device", "init_failed"), _PLACEMENT | _DRIVER | _HIDING | {"shadowed_libcuda"}),
    **dict.fromkeys(("import_fails", "import_aborts", "gpu_crashes"), _SHADOWS),
    **dict.fromkeys(("no_torch", "old_torch", "cpu_build"), frozenset({"wrong_python", "project_venv", "rosetta"})),
    "proof_fails": _SHADOWS | _DRIVER | {"wrong_build", "card_too_old", "no_build"},
    "python_does_not_start": {"second_openmp"},
    "stale_session": {"fails_in_rstudio"},
    "wrong_result": {"shadowed_blas"},
    "wrong_build": {"driver_too_old"},
}


def findings(facts: Snapshot) -> list[Finding]:
    found = [finding for rule in _RULES for finding in rule(facts)]
    causes = {finding.cause for finding in found}
    own = [finding for finding in found if not causes & _EXPLAINED_BY.get(finding.cause, set())]
    return sorted(own, key=lambda finding: finding.status != "fail")
