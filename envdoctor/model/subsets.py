"""Some of a job's facts."""

from collections.abc import Set

from envdoctor.model.job import Job


def only(job: Job, keys: Set[str]) -> Job:
    facts = {key: value for key, value in job.facts.items() if key in keys}
    origins = {key: origin for key, origin in job.origins.items() if key in keys}
    return Job(facts, {key: job.sources[key] for key in facts}, job.assumed.intersection(keys), origins=origins)


def without(job: Job, keys: Set[str]) -> Job:
    return only(job, job.facts.keys() - keys)
