"""Rules for all that can fail before the GPU is reached: Python, the import, and shared libraries. Pure."""

from __future__ import annotations

import re
from collections.abc import Iterator

from retorch.doctor import matrix, suitability
from retorch.doctor.findings import Finding, gpu_error, headline, stem
from retorch.doctor.snapshot import Environment, Snapshot

_OPENMP = ("libgomp", "libomp", "libiomp5")
_CUDA_LIBRARIES = ("libcudart", "libcudnn", "libcublas", "libcublasLt", "libnvJitLink", "libnccl")
_TOOLKIT = re.compile(r"/(usr/local|opt)/.*cuda|/usr/lib(64|/[^/]*-linux-gnu)/", re.IGNORECASE)


def python(facts: Snapshot) -> Iterator[Finding]:
    probe, path = facts.probe, facts.python.path
    if facts.system.os == "Darwin" and facts.system.machine != "arm64":
        cause = "rosetta" if facts.system.rosetta else "intel_mac"
        where = "runs under Rosetta on Apple silicon" if facts.system.rosetta else "runs on an Intel Mac"
        yield Finding(cause, "system", f"This R {where}, for which PyTorch 2.6 and newer have no build.")
    named = facts.variables.get("RETICULATE_PYTHON", "")
    has_failed = facts.python.problem or probe.problem == "no_python" or (probe.stage == "python" and probe.ending)
    if has_failed and (home := facts.variables.get("PYTHONHOME")):
        yield Finding("python_home", "python", f'Python does not start, and PYTHONHOME sends it to "{home}".')
    elif named not in ("", "managed") and facts.python.chosen_by == "py_require()" and not facts.python.running:
        evidence = f'RETICULATE_PYTHON is "{named}", which is not a Python, so reticulate passes over it.'
        program = "\\Scripts\\python.exe" if facts.system.os == "Windows" else "/bin/python"
        yield Finding("wrong_python", "python", evidence, remedy=named.rstrip("/\\") + program)
    elif facts.python.problem:
        yield Finding("no_python", "python", f"There is no Python to use: {headline(facts.python.problem)}")
    elif probe.problem == "no_python" and facts.python.chosen_by == "py_require()" and not path:
        evidence = "reticulate will download Python and PyTorch at their first use, so neither could be tried yet."
        yield Finding("not_downloaded", "python", evidence, "note")
    elif probe.problem == "no_python" or (probe.stage == "python" and probe.ending):
        reason = headline(probe.detail or probe.output) or f"it ended in a {probe.ending}"
        yield Finding("python_does_not_start", "python", f"R cannot start {path}: {reason}")
    elif probe.problem == "old_python":
        yield Finding("old_python", "python", f"{path} is Python {probe.detail}, and retorch needs 3.10.")
    elif probe.problem in ("missing", "old_torch") or (probe.torch and _lacks_cuda(facts)):
        yield from _wrong_environment(facts)
    if probe.problem == "missing":
        yield Finding(
            f"no_{'numpy' if probe.detail == 'numpy' else 'torch'}", "torch", f"{path} has no {probe.detail}."
        )
    elif probe.problem == "old_torch":
        yield Finding("old_torch", "torch", f"{path} has torch {probe.detail}, and retorch needs 2.6.")


def _lacks_cuda(facts: Snapshot) -> bool:
    return bool(facts.driver.cards) and not (facts.probe.cuda or facts.probe.hip)


def _wrong_environment(facts: Snapshot) -> Iterator[Finding]:
    chosen = facts.python
    lack = "a torch without CUDA" if facts.probe.torch else "no usable torch"
    evidence = f"R uses {chosen.path}, chosen by {chosen.chosen_by or 'reticulate'}, which has {lack}."
    if better := next((each for each in chosen.others if _would_serve(each, facts)), None):
        evidence += f" {better.python} has torch {better.torch}."
        yield Finding("wrong_python", "python", evidence, remedy=better.python)
    elif "current working directory" in chosen.chosen_by:
        yield Finding("project_venv", "python", evidence + " Such a folder overrides `py_require()`.")


def _would_serve(environment: Environment, facts: Snapshot) -> bool:
    if matrix.numbers(environment.torch) < matrix.OLDEST:
        return False
    verdict = suitability.judge(matrix.cuda_build(environment.cuda), facts.system, facts.driver)
    return bool(verdict.served) or not facts.driver.cards


def libraries(facts: Snapshot) -> Iterator[Finding]:
    probe = facts.probe
    if facts.r.torch_package:
        loaded = next((path for path in facts.r.libraries if stem(path) == "libtorch_cpu"), "its own libtorch")
        yield Finding("second_libtorch", "libraries", f"The R package torch has loaded {loaded}. A second can kill R.")
    if probe.works() or probe.ending == "timeout":
        return
    # reticulate adds its Python's own.
    if late := [each for each in facts.r.late_library_path if not _is_pythons_own(each, facts)]:
        evidence = f"{', '.join(late)} was added to LD_LIBRARY_PATH after R had started, which has no effect."
        yield Finding("late_library_path", "variables", evidence, "note", remedy=":".join(late))
    said = "\n".join([probe.detail, probe.output, gpu_error(facts)])
    failure = probe.failure()
    if found := re.search(r"(/\S+): version .((?:GLIBCXX|CXXABI)_[0-9.]+). not found", said):
        evidence = f"{found[1]} was loaded first, and lacks the {found[2]} that torch needs."
        own = _same_kind(found[1], facts.python.own_libraries + facts.plain_probe.libraries)
        yield Finding("old_libstdcxx", "libraries", evidence, culprit=found[1], remedy=own)
    elif re.search(r"OMP: Error #15|multiple copies of the OpenMP", said):
        copies = [path for path in probe.libraries or facts.r.libraries if stem(path) in _OPENMP]
        evidence = f"torch brings an OpenMP, and R has loaded another{': ' if copies else ''}{', '.join(copies)}."
        own = next((path for path in facts.plain_probe.libraries if stem(path) in _OPENMP), "")
        yield Finding("second_openmp", "libraries", evidence, culprit=facts.r.openmp, remedy=own)
    elif "libmkl_" in said and facts.python.kind == "conda":
        evidence = f"conda's torch does not find its MKL under an R from outside its environment: {headline(said)}"
        own = _same_kind("libtorch_global_deps", facts.python.own_libraries)
        yield Finding("conda_mkl", "libraries", evidence, remedy=own)
    elif failure and failure.wrong and failure.device == "cpu" and failure.name == "kernel":
        blas = facts.r.blas or "R's BLAS"
        if facts.plain_probe.works():
            evidence = f"In R, {failure.wrong}; in Python alone it is right. {blas} shadows the BLAS of torch."
            yield Finding("shadowed_blas", "libraries", evidence, culprit=blas)
    else:
        yield from _shadowed_cuda(facts, said)


def _shadowed_cuda(facts: Snapshot, said: str) -> Iterator[Finding]:
    probe, plain = facts.probe, facts.plain_probe
    differing = [path for path in probe.libraries if path not in plain.libraries] if plain.works() else []
    symptom = headline(said) or "a crash"
    libcuda = next((path for path in probe.libraries if stem(path) == "libcuda"), "")
    is_foreign = "/stubs/" in libcuda or (facts.system.wsl and libcuda and "/wsl/" not in libcuda)
    if probe.gpu_error and plain.works() and not libcuda and _same_kind("libcuda", plain.libraries):
        evidence = f"Python alone finds the driver, but under R's library path it does not: {symptom}"
        yield Finding("shadowed_libcuda", "libraries", evidence, remedy=_same_kind("libcuda", plain.libraries))
    elif probe.gpu_error and "/compat/" not in libcuda and (libcuda in differing or is_foreign):
        own = _same_kind(libcuda, plain.libraries) or ("/usr/lib/wsl/lib/libcuda.so.1" if facts.system.wsl else "")
        evidence = f"R loads {libcuda} in place of {own or 'the real driver'}."
        evidence += " Without R's library path the GPU works." if plain.works() else ""
        yield Finding("shadowed_libcuda", "libraries", evidence, culprit=libcuda, remedy=own)
    elif plain.works() and not probe.gpu_error:
        named = re.findall(r"/\S+\.so[.0-9]*", said)
        suspects = [path for path in differing + named if stem(path) in _CUDA_LIBRARIES and _TOOLKIT.match(path)]
        # The loader's own complaint begins with the file, as another environment's libtorch gives it.
        suspects += [path for path in re.findall(r"Error: (/\S+\.so[.0-9]*): ", said) if path not in plain.libraries]
        suspects = [path for path in suspects if "-packages/" not in path]
        if suspects:
            evidence = f"{suspects[0]} shadows the copy that torch brings: {symptom}"
            own = _same_kind(suspects[0], plain.libraries)
            yield Finding("shadowed_library", "libraries", evidence, culprit=suspects[0], remedy=own)


def _is_pythons_own(folder: str, facts: Snapshot) -> bool:
    return facts.python.running and folder.endswith("/lib") and "cuda" not in folder and "wsl" not in folder


def _same_kind(library: str, among: list[str]) -> str:
    return next((path for path in among if stem(path) == stem(library) and path != library), "")


def importing(facts: Snapshot) -> Iterator[Finding]:
    probe = facts.probe
    alone = " It works in Python alone." if facts.plain_probe.torch else ""
    paths = list(
        filter(None, facts.variables.get("PYTHONPATH", "").split(";" if facts.system.os == "Windows" else ":"))
    )
    strays = [
        each for each in probe.origins if each.endswith(("torch.py", "numpy.py")) or each.startswith(tuple(paths))
    ]
    if probe.problem == "broken" and strays:
        evidence = f"{strays[0]} is imported in place of the installed package: {headline(probe.detail)}"
        yield Finding("shadowed_module", "torch", evidence, culprit=strays[0])
    elif probe.problem == "broken":
        yield Finding("import_fails", "torch", f"torch cannot be imported: {headline(probe.detail)}{alone}")
    elif probe.stage == "import" and probe.ending == "crash":
        said = headline(probe.output)
        yield Finding(
            "import_aborts", "torch", f"Importing torch kills the process{f' ({said})' if said else ''}.{alone}"
        )
    elif probe.stage == "import" and probe.ending == "timeout" and not facts.driver.hung:
        yield Finding("import_hangs", "torch", "Importing torch did not end within the time limit.")
