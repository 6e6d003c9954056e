"""Finds the cause of a failure that has repeated, by trying again with one thing changed at a time."""

import os
import re
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from envdoctor.facts import FACTS
from envdoctor.installed.interpreter.find import describe
from envdoctor.installed.search_paths import safe_library_path
from envdoctor.model.errors import EnvdoctorError
from envdoctor.model.finding import Fix
from envdoctor.model.job import Value
from envdoctor.model.probe import Experiment, ProbeResult
from envdoctor.probing.retries import Retry

# What each fact is when it is off, the cheapest to give up first. None leaves it to the libraries.
_OFF = {
    key: off.value
    for key, off in sorted(((key, spec.off) for key, spec in FACTS.items() if spec.off), key=lambda pair: pair[1].cost)
}
_WRONG_LIBRARY = re.compile(
    r"undefined symbol|\.so\b|GLIBC|CXXABI|cudnn|cublas|nvjitlink|SIGSEGV|SIGABRT|Error 80[34]", re.I
)
_WRONG_PACKAGE = re.compile(
    r"ImportError|ModuleNotFoundError|AttributeError|unexpected keyword|\.local/|binary incompat"
)
# Ranks hang if they take this much longer than the run that passed.
_HANG_FACTOR, _HANG_MARGIN_SECONDS = 2, 10


def investigate(retry: Retry, user_site: bool) -> ProbeResult:
    """The result with what the experiments show. A cure counts only if the fault comes back without it."""
    result = retry.result
    experiment, seconds = None, float("inf")
    if found := next(_cures_in_surroundings(retry, user_site), None):
        fix, passed = found
        experiment = Experiment(cures=(fix,))
        if not result.failure:
            seconds = _HANG_FACTOR * passed.seconds + _HANG_MARGIN_SECONDS
    elif retry.step.spec.with_a_job and result.failure:
        with retry.worker() as worker:
            experiment = _narrow(
                lambda facts: worker.run(retry.step, replace(retry.job, facts=facts), retry.deadline), retry
            )
    if experiment is None or (not result.failure and seconds > retry.seconds_left):
        return result
    retry.progress("Trying again with nothing changed")
    control = retry.run(seconds=seconds)
    if control and control.status == "passed":
        return retry.passed_after_all(control)
    return replace(result, experiment=experiment) if retry.repeats(control) else result


def _cures_in_surroundings(retry: Retry, user_site: bool) -> Iterator[tuple[Fix, ProbeResult]]:
    """Each change of variables under which the probe passes, with that pass."""
    result = retry.result
    # Neither the probe's stage nor its detail is a symptom: they name NCCL or a library whatever went wrong.
    chain = result.failure.chain() if result.failure else []
    symptom = " ".join(f"{link.exception} {link.message}" for link in chain)
    fixes = []
    if result.failure:
        fixes += [Fix(f"Unset {name}", env={name: None}) for name in retry.site.suspect_variables]
    if user_site and _WRONG_PACKAGE.search(symptom):
        fixes.append(Fix("Keep the packages in your user site (~/.local) out of it", env={"PYTHONNOUSERSITE": "1"}))
    if ("NCCL" in symptom or result.hung_in_nccl) and os.environ.get("NCCL_P2P_DISABLE") != "1":
        fixes.append(Fix("Turn off NCCL's peer-to-peer transport", env={"NCCL_P2P_DISABLE": "1"}))
    if _WRONG_LIBRARY.search(symptom):
        yield from _library_path_cure(retry)
    yield from _that_pass(fixes, retry)


def _library_path_cure(retry: Retry) -> Iterator[tuple[Fix, ProbeResult]]:
    """The smallest change that passes. The job may need a folder that no probe does, as for MPI."""
    path = os.environ.get("LD_LIBRARY_PATH", "")
    if not path:
        return
    try:
        sites = describe(retry.site.executable, retry.deadline).path
    except EnvdoctorError:
        return
    folders = [entry or "." for entry in path.split(":")]
    widest = safe_library_path(path, sites, folders)
    if widest is None:
        return
    for found in _that_pass([_library_path_fix(widest)], retry):
        values = dict.fromkeys(safe_library_path(path, sites, culprits) for culprits in [[], *zip(folders)])
        narrower = [_library_path_fix(value) for value in values if value not in (None, widest)]
        yield next(_that_pass(narrower, retry), found)


def _library_path_fix(value: str | None) -> Fix:
    if value:
        return Fix("Change LD_LIBRARY_PATH, which puts the wrong libraries first", env={"LD_LIBRARY_PATH": value})
    return Fix("Unset LD_LIBRARY_PATH, which puts the wrong libraries first", env={"LD_LIBRARY_PATH": None})


def _that_pass(fixes: list[Fix], retry: Retry) -> Iterator[tuple[Fix, ProbeResult]]:
    # Where NVML does not know the GPU, a change that hides it would pass on the CPU.
    on_gpu = retry.site.target == "any" and retry.result.device != "cpu"
    for fix in fixes:
        retry.progress(f"Trying again: {fix.summary}")
        again = retry.run(variables=fix.env)
        if again and again.status == "passed" and not (on_gpu and again.device == "cpu"):
            yield fix, again


def _narrow(attempt: Callable[[dict[str, Value]], ProbeResult], retry: Retry) -> Experiment | None:
    """Turn facts off for as long as the same failure remains; what cannot be turned off is its cause."""
    job, result = retry.job, retry.result
    suspects = [key for key in _OFF if job.facts.get(key, _OFF[key]) != _OFF[key] and key not in result.not_exercised]
    facts, failing, cures = dict(job.facts), {}, []
    for key in suspects:
        if retry.seconds_left <= 0:
            return None
        retry.progress(f"Trying again without {key}")
        again = attempt(_without(facts, key))
        if retry.repeats(again):
            facts = _without(facts, key)
        elif again.status in ("timeout", "skipped"):
            return None
        else:
            failing[key] = job.facts[key]
            # A cure is offered only if the whole job, and not just what is left of it, passes.
            whole = again if facts == job.facts else attempt(_without(job.facts, key))
            if whole.status == "passed":
                off = _OFF[key]
                cures.append(Fix(f"Do without this {key.replace('_', ' ')}", set={} if off is None else {key: off}))
    return Experiment(failing, tuple(cures)) if failing else None


def _without(facts: dict[str, Value], key: str) -> dict[str, Value]:
    changed = {**facts, key: _OFF[key]}
    return {name: value for name, value in changed.items() if value is not None}
