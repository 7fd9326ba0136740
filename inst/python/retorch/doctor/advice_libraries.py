"""What to do about a wrong, second or missing shared library. Pure."""

from __future__ import annotations

from retorch import installing, shells
from retorch.doctor.findings import Finding, Fix
from retorch.doctor.snapshot import Snapshot

_SERVER_PATH = "`rsession-ld-library-path` in /etc/rstudio/rserver.conf, or R's etc/ldpaths"
_FRESH_ENVIRONMENT = Fix(
    "Install PyTorch's own wheels into an environment of their own, and use that Python:", "pt_install()"
)


def right_library(finding: Finding, facts: Snapshot) -> Fix:
    folder = finding.culprit.rpartition("/")[0]
    # R's own start-up script puts the system's folders on the library path.
    is_from_variable = bool(folder) and not folder.startswith(("/usr/lib", "/lib"))
    is_on_path = finding.cause != "old_libstdcxx" and is_from_variable
    if facts.system.os != "Linux":
        return _FRESH_ENVIRONMENT
    if _is_served(facts):
        return _right_library_on_server(finding, folder if is_on_path else "")
    if is_on_path:
        words = f"Take {folder} off LD_LIBRARY_PATH in your shell's profile; R cannot change it while it runs. For now:"
        return Fix(words, f"env -u LD_LIBRARY_PATH {_launcher(facts)}")
    if finding.remedy:
        command = f"LD_PRELOAD={shells.for_posix(finding.remedy)} {_launcher(facts)}"
        return Fix("Start R with the right library loaded first:", command)
    return _FRESH_ENVIRONMENT


def _right_library_on_server(finding: Finding, folder: str) -> Fix:
    ask = f"Ask the server's administrator to take {folder} off {_SERVER_PATH}. " if folder else ""
    # The server's R has loaded these before any code of the user's runs.
    if finding.remedy and finding.cause not in ("old_libstdcxx", "second_openmp"):
        # The loader then hands out this copy to whoever asks for one of its name.
        command = f"dyn.load({shells.r_text(finding.remedy)}, local = FALSE)"
        return Fix(f"{ask}To load the right library yourself, restart R and first run:", command)
    return Fix(ask.strip()) if ask else _FRESH_ENVIRONMENT


def late_library_path(finding: Finding, facts: Snapshot) -> Fix:
    if _is_served(facts):
        return Fix(f"If it is needed, ask the server's administrator to add it to {_SERVER_PATH}.")
    command = f"LD_LIBRARY_PATH={shells.for_posix(finding.remedy)} {_launcher(facts)}"
    return Fix("If it is needed, set it before R starts:", command)


def one_openmp(finding: Finding, facts: Snapshot) -> Fix:
    if facts.system.os != "Darwin":
        return right_library(finding, facts)
    torch = next((each for each in facts.probe.origins if each.endswith("/torch/__init__.py")), "")
    own = finding.remedy or (torch and torch[: -len("__init__.py")] + "lib/libomp.dylib")
    rs = finding.culprit or next((each for each in facts.r.libraries if "/libomp." in each), "")
    warning = "KMP_DUPLICATE_LIB_OK only hides it, and can give wrong results."
    if not (own and rs):
        return Fix(f"Keep torch and the packages that use OpenMP in separate R processes. {warning}")
    link = shells.command("Darwin", ["mv", "-n", own, own + ".own"], ["ln", "-sf", rs, own])
    return Fix(f"{warning} Make torch use R's copy, from a terminal, and restart R. Repeat it after an update:", *link)


def in_rstudio(_: Finding, facts: Snapshot) -> Fix:
    if facts.system.os == "Windows":
        words = "Use R outside RStudio, or update RStudio, whose C++ runtime is too old for torch. Close it, and run:"
        return Fix(words, "winget upgrade --exact --id Posit.RStudio")
    who = "ask the server's administrator to update it" if _is_served(facts) else "update it"
    words = f"Restart R. If that does not help, RStudio's libraries are too old for this torch: {who}, or install "
    return Fix(words + "PyTorch's own wheels, which ask for less:", "pt_install()")


def cpp_runtime(_: Finding, facts: Snapshot) -> Fix:
    words = (
        "Install the newest Visual C++ Redistributable, and restart R. If that does not help, `pt_install()` replaces "
        "a damaged torch. In a terminal:"
    )
    return Fix(words, *installing.cpp_runtime(facts.system.machine))


def blas(_: Finding, facts: Snapshot) -> Fix:
    if facts.python.kind == "conda" or facts.system.os != "Linux":
        return _FRESH_ENVIRONMENT
    return Fix(
        "Give R another BLAS, such as OpenBLAS, and restart it. On Debian and Ubuntu:",
        f"sudo update-alternatives --config {shells.for_posix(f'libblas.so.3-{facts.system.machine}-linux-gnu')}",
    )


def _is_served(facts: Snapshot) -> bool:
    """Whether a server starts R, so that the user cannot give it variables."""
    return facts.r.front_end == "RStudio Server"


def _launcher(facts: Snapshot) -> str:
    return {"RStudio": "rstudio", "Positron": "positron"}.get(facts.r.front_end, "R")
