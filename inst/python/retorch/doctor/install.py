"""Carries out a plan of pt_install(). It runs in the Python of the environment that it fills."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from retorch.conditions import RetorchError
from retorch.doctor import builds, children, matrix, suitability
from retorch.installing import INDEX

# Each is compiled against one build of torch, so they are replaced together.
_SIBLINGS = ("torchvision", "torchaudio")
_UNREACHABLE = re.compile(r"ConnectionError|ConnectTimeout|ProxyError|SSLError|Max retries|timed out|HTTP error", re.I)
_NETWORK = "The index is out of reach. Check the network and its proxy, or name a mirror with `index =`."


def install(plan: builds.Plan, is_adding: bool) -> None:
    """`is_adding` says that the user came for more packages, so that a torch of the planned build can stay."""
    _renew_pip()
    index = _install_torch(plan, is_adding)
    if not index and plan.spare_index and (problem := _shortfall(plan)):
        print(f"PyPI's {_installed_build()} build {problem}. Taking {plan.build} from PyTorch's own index.", flush=True)
        index = _install_torch(replace(plan, index=plan.spare_index), is_adding=False)
    torch = _version_of("torch")
    _check_build(plan)
    with tempfile.TemporaryDirectory() as folder:
        # torchvision and its like ask for one exact torch, and pip would swap the build for PyPI's to get it.
        constraint = Path(folder, "constraints.txt")
        constraint.write_text(f"torch=={torch}\n")
        options = ["--upgrade", "--constraint", str(constraint), *(["--extra-index-url", index] if index else [])]
        if (said := _pip(*options, *plan.packages)) is not None:
            conflict = (
                f"No release of them goes with torch {torch}. Name a `version` of torch that they accept."
                if "ResolutionImpossible" in said
                else ""
            )
            own = [each for each in plan.packages if each not in builds.COMPANIONS]
            raise _failure(", ".join(own if conflict and own else plan.packages), said, conflict)
        if index and torch and "+" in torch:
            _match_siblings(torch.partition("+")[2], index, str(constraint))
    if (now := _version_of("torch")) != torch:
        message = f"Installing the other packages has replaced torch {torch} with {now}."
        raise RetorchError("setup", message, "Run `pt_install()` again, without the package that did it.")


def _renew_pip() -> None:
    """That of Python 3.10 and 3.11 rejects some names in PyTorch's index, such as typing_extensions."""
    if importlib.util.find_spec("pip") is None:
        subprocess.run([sys.executable, "-m", "ensurepip"], check=False)
    if _pip("--upgrade", "--retries", "1", "pip") is not None:
        print("pip could not be upgraded, so the one that is there is used.", flush=True)


def _install_torch(plan: builds.Plan, is_adding: bool) -> str:
    """Gives the index that served it."""
    is_kept = is_adding and _version_of("torch") is not None and _installed_build() == plan.build.replace("mps", "cpu")
    # Unless forced, pip keeps another build of the same version.
    force = ["--force-reinstall"] if _version_of("torch") and not is_kept else []
    wanted = [*force, plan.requirement, *filter(_version_of, _SIBLINGS)]
    said = _pip(*wanted, *(["--index-url", plan.index] if plan.index else []))
    if said is None:
        return plan.index
    if plan.pypi_would_do:
        print(f"PyTorch's own index did not serve the {plan.build} build. Taking PyPI's, which runs here too.")
        if (said := _pip(*wanted)) is None:
            return ""
    absent = (
        "The index has no such torch for Python {}.{} here. Check `index`, or name another `version`, or another "
        "`python` with a new `envname`."
    )
    raise _failure(plan.requirement, said, absent.format(*sys.version_info) if "No matching dist" in said else "")


def _match_siblings(build: str, index: str, constraint: str) -> None:
    """pip takes PyPI's where that is the newer, though it was compiled for another build."""
    for name in _SIBLINGS:
        version = _version_of(name)
        is_foreign = version and not version.endswith(f"+{build}")
        if is_foreign and _pip(f"{name}!={version}", "--index-url", index, "--constraint", constraint) is not None:
            print(f"The index has no {name} for this torch, so PyPI's stays. It may not run on the GPU.")


def _pip(*arguments: str) -> str | None:
    """What pip has said, if it failed. The user sees it as it comes."""
    command = [sys.executable, "-E", "-X", "utf8", "-m", "pip", "install", "--no-user", "--no-input", *arguments]
    lines = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        for line in child.stdout or ():
            lines.append(line.decode(errors="replace"))
            print(lines[-1].rstrip(), flush=True)
    return "".join(lines) if child.returncode else None


def _failure(what: str, said: str, hint: str) -> RetorchError:
    reasons = re.findall(r"(?mi)^ERROR: (.{1,300})", said)[:1]
    hint = _NETWORK if _UNREACHABLE.search(said) else hint or "The output above has the reason."
    return RetorchError("setup", f"Could not install {what}.", *(each.strip() for each in reasons), hint)


def _version_of(package: str) -> str | None:
    importlib.invalidate_caches()
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _installed_build() -> str:
    return build_in(Path(str(importlib.metadata.distribution("torch").locate_file("torch/version.py"))))[0]


def build_in(version_file: Path) -> tuple[str, str]:
    """The build and the version, as a plan names them. PyPI's builds do not have the build in their version."""
    source = version_file.read_text()
    version = re.search(r"(?m)^__version__ = '([0-9]+\.[0-9]+\.[0-9]+)?(?:.*\+(cu[0-9]+|xpu|rocm[0-9.]+))?", source)
    cuda = re.search(r"(?m)^cuda\b.*= '([0-9]+)\.([0-9]+)", source)
    build = (version and version[2]) or (f"cu{cuda[1]}{cuda[2]}" if cuda else "cpu")
    return build, (version and version[1]) or ""


def keeping(version_file: Path) -> builds.Plan | None:
    """The plan that leaves a GPU build as it is. What is installed exists, whatever the matrix says."""
    build, version = build_in(version_file)
    if build == "cpu":
        return None
    is_from_pypi = any("+" not in each.name for each in version_file.parents[1].glob("torch-*.dist-info"))
    requirement = f"torch=={version}" if version else "torch"
    return builds.Plan(build, requirement, "" if is_from_pypi else INDEX + build, "It is installed, and stays.")


def _shortfall(plan: builds.Plan) -> str:
    architectures: list[str] = []
    if matrix.cuda_of(plan.build):
        # In a child, since pip may yet replace the files.
        python, *arguments = children.python_command(sys.executable, "install")
        status, output = children.run([python, "-E", *arguments], 300)
        architectures = re.findall(r"\b(?:sm|compute)_\w+", output.rpartition("\n")[2]) if status == 0 else []
    return suitability.shortfall(_installed_build(), plan.build, plan.system, plan.driver, architectures)


def main() -> None:
    """The child of _shortfall()."""
    from retorch import compat

    print("\ncode:", *compat.cuda_architectures())


def _check_build(plan: builds.Plan) -> None:
    if problem := _shortfall(plan):
        raise RetorchError(
            "setup",
            f"The plan was the {plan.build} build, but pip has installed the {_installed_build()} build of torch "
            f"{_version_of('torch')}, which {problem}.",
            "The index lacks a build that suits, or pip's own settings name another index: see PIP_EXTRA_INDEX_URL, "
            "PIP_FIND_LINKS and pip's configuration. Mend that, or name a `version`, or a `build` that pytorch.org "
            "lists, and run `pt_install()` again.",
        )
