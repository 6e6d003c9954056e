"""What probes show: findings from those that failed, and the rules that a pass clears."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from envdoctor.failures.explain import explanations, frames_shown, unexplained
from envdoctor.model.environment import Environment
from envdoctor.model.failure import Failure
from envdoctor.model.finding import Finding, Severity
from envdoctor.model.job import Job, spell
from envdoctor.model.probe import Experiment, ProbeResult
from envdoctor.model.rule import Rule, Rules
from envdoctor.model.source import Source
from envdoctor.rulebook.conditions import judge

FOUND_BY_EXPERIMENT = "cause-found-by-experiment"


def _as_probed(probe: ProbeResult, job: Job) -> Job:
    """The job as this probe ran it, with the user's own facts still credited to their sources."""
    stated = job.without_assumptions()
    own = {key: value for key, value in probe.exercised.items() if stated.facts.get(key) != value}
    return Job.stated_by(Source("probe", f"the {probe.name} probe"), own).over(stated)


def is_explained(probe: ProbeResult, rules: Rules, environment: Environment, job: Job) -> bool:
    """General advice is no explanation: an experiment may yet find the cause."""
    job = _as_probed(probe, job)
    return bool(probe.failure and explanations(probe.failure, rules, environment, job, last_resorts=False))


def is_established(probe: ProbeResult, rules: Rules, environment: Environment, job: Job) -> bool:
    """Do the installed versions or files account for the failure? One known only by its message may be a fluke."""
    if probe.failure is None:
        return False
    found = explanations(probe.failure, rules, environment, _as_probed(probe, job), last_resorts=False)
    if not found or found[0].certainty != "confirmed":
        return False
    rule = rules.get(found[0].id)
    return rule is None or bool(rule.when.packages) or not rule.needs_symptom


def failure_findings(
    probes: Sequence[ProbeResult], rules: Rules, environment: Environment, job: Job
) -> Iterator[Finding]:
    # An experiment on one probe also accounts for the same failure in another.
    experiments = {
        probe.failure.root.headline: probe.experiment for probe in probes if probe.failure and probe.experiment
    }
    for probe in probes:
        for finding in _probe_findings(probe, experiments, rules, environment, job):
            yield replace(finding, probes=(probe.name,))


def _probe_findings(
    probe: ProbeResult, experiments: dict[str, Experiment], rules: Rules, environment: Environment, job: Job
) -> Iterator[Finding]:
    if probe.failed_once:
        yield _failed_once(probe, probe.failed_once)
    failures: list[tuple[Failure, Severity]] = [(caveat, "warning") for caveat in probe.caveats]
    if probe.failure:
        failures.append((probe.failure, "error" if probe.needed else "warning"))
    elif probe.experiment:  # a hang that a change has cured
        yield _by_experiment(probe.experiment, "error", (f"the {probe.name} probe: {probe.detail}",))
    for failure, severity in failures:
        experiment, seen = experiments.get(failure.root.headline), _seen(probe, failure)
        if found := explanations(failure, rules, environment, _as_probed(probe, job), last_resorts=not experiment):
            evidence = (*found[0].evidence, seen)
            if _only_the_probe_reaches(rules.get(found[0].id), probe, environment, job):
                doubt = "the probe ran with other settings than the job, which may be spared"
                yield replace(found[0], severity="warning", evidence=(*evidence, doubt))
            else:
                yield replace(found[0], severity=severity, evidence=evidence)
        elif experiment:
            yield _by_experiment(experiment, severity, (seen, *frames_shown(failure)))
        else:
            where = f"the {probe.name} probe, on {probe.device}"
            finding = unexplained(failure, where, "A probe met this failure, and no rule explains it.")
            yield replace(finding, severity=severity)


def _only_the_probe_reaches(rule: Rule | None, probe: ProbeResult, environment: Environment, job: Job) -> bool:
    """Do job facts that the probe left out, such as quantization, keep the job away from this rule's fault?"""
    if rule is None or rule.reached is None:
        return False
    as_run = Job.stated_by(Source("probe", f"the {probe.name} probe"), probe.exercised)
    spares_job = judge(rule.reached, environment, job.without_assumptions()).truth is False
    return spares_job and judge(rule.reached, environment, as_run).truth is not False


def open_rules(rules: Rules, probes: Sequence[ProbeResult], environment: Environment, job: Job) -> Rules:
    """Less those that a probe has put to the test, on the kind of device that the job will use, and cleared."""

    def clears(probe: ProbeResult, rule: Rule) -> bool:
        return (
            probe.status == "passed"
            and (probe.device != "cpu" or environment.backend == "cpu")
            and judge(rule.when, environment, _as_probed(probe, job), rule.unless).truth is True
        )

    def is_settled(rule: Rule) -> bool:
        runs = [probe for probe in probes if rule.settled_by_probe and probe.name == rule.probe]
        return bool(runs) and all(clears(run, rule) for run in runs)

    return {rule_id: rule for rule_id, rule in rules.items() if not is_settled(rule)}


def _seen(probe: ProbeResult, failure: Failure) -> str:
    return f"the {probe.name} probe, on {probe.device}: {failure.root.headline}"


def _failed_once(probe: ProbeResult, failure: Failure) -> Finding:
    explanation = "The probe passed when it was run again with nothing changed, so the job may or may not meet this."
    finding = unexplained(failure, f"the {probe.name} probe, on {probe.device}", explanation)
    title, subjects = f"A probe failed once: {finding.title}", (*finding.subjects, "once")
    return replace(finding, severity="warning", certainty="likely", title=title, subjects=subjects)


def _by_experiment(experiment: Experiment, severity: Severity, evidence: tuple[str, ...]) -> Finding:
    facts = [f"{key}={spell(value)}" for key, value in experiment.failing.items()]
    if facts:
        alone = {1: "", 2: "; each works alone"}.get(len(facts), "; all of them are needed for it")
        title = f"The job fails with {' and '.join(facts)}{alone}"
        method = "the job's settings were turned off one at a time. This is the smallest combination that still fails."
    else:
        title = f"A probe fails, and passes once {' and '.join(experiment.cures[0].env)} is changed"
        method = "the probe was run again with that change alone. Before and after that, it failed without the change."
    return Finding(
        id=FOUND_BY_EXPERIMENT,
        subjects=tuple(facts or experiment.cures[0].env),
        severity=severity,
        certainty="confirmed",
        title=title,
        explanation=f"No rule explains this failure, so {method}",
        evidence=evidence,
        fixes=experiment.cures,
    )
