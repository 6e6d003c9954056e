"""This node's rank of the probe that all nodes run together."""

import os
import select
import threading

from envdoctor.model.environment import Environment
from envdoctor.model.job import Job
from envdoctor.model.probe import ProbeResult
from envdoctor.probing.plan import Step
from envdoctor.probing.request import Rendezvous
from envdoctor.probing.worker import Worker
from envdoctor.probing.workspace import site_for
from envdoctor.rulebook.probe_specs import ProbeSpec

NAME = "all-reduce"


def run_together(environment: Environment, rendezvous: Rendezvous, deadline: float, called_off: int) -> ProbeResult:
    """It is given up once the descriptor `called_off` can be read: a rank that has lost its peers may only hang."""
    resolving = {"RES_OPTIONS": os.environ.get("RES_OPTIONS")}  # this probe alone has to find other machines
    with (
        site_for(environment) as site,
        Worker(site if rendezvous.on_gpu else site._replace(target="cpu"), variables=resolving) as worker,
    ):
        step = Step(NAME, ProbeSpec(order=0), needed=True)
        worker.begin(step, Job(), deadline, rendezvous)

        def watch() -> None:
            select.select([called_off], [], [])
            worker.interrupt()

        threading.Thread(target=watch, daemon=True).start()
        return worker.finish(step)
