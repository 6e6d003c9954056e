"""Our side of one probe worker."""

import tempfile
import time
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from envdoctor.frameworks import framework_of
from envdoctor.model.job import Job
from envdoctor.model.probe import ProbeResult
from envdoctor.probing.crash import death, frames_in
from envdoctor.probing.plan import Step
from envdoctor.probing.request import ProbeRequest, Rendezvous
from envdoctor.probing.variables import worker_variables
from envdoctor.probing.workspace import NO_ROOM, Site
from envdoctor.runtime.process import Child
from envdoctor.runtime.shipped import shipped_folder


class Worker:
    """A process in the inspected interpreter that runs probes in turn. It starts on demand, and anew after a fault."""

    def __init__(self, site: Site, gpu: int = 0, variables: Mapping[str, str | None] | None = None) -> None:
        self.site, self._gpu = site, gpu
        self._variables: dict[str, str | None] = {**site.suspect_variables, **(variables or {})}
        if site.target != "any":
            self._variables["CUDA_VISIBLE_DEVICES"] = site.gpus[gpu] if site.target == "gpu" else ""
        self._child: Child | None = None
        self._started = self._deadline = 0.0
        self._obstacle: str | None = None  # to beginning the last probe
        self.device = f"cuda:{gpu}" if site.target == "gpu" else "cpu"
        self.lasting = False  # would the last probe give the same result again, and was that no failure?

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        if self._child:
            self._child.kill()
        self._child = None

    def interrupt(self) -> None:
        """From any thread: the probe that is running ends as if it had crashed."""
        if child := self._child:
            child.terminate()

    def run(self, step: Step, job: Job, deadline: float) -> ProbeResult:
        self.begin(step, job, deadline)
        return self.finish(step)

    def begin(self, step: Step, job: Job, deadline: float, rendezvous: Rendezvous | None = None) -> None:
        self._started, self._deadline, self._obstacle = time.monotonic(), deadline, None
        try:
            folder = tempfile.mkdtemp(dir=self.site.scratch)
        except OSError:
            self._obstacle = NO_ROOM
            return
        if self._child is None:
            command = [self.site.executable, str(shipped_folder("probes") / "support" / "start.py")]
            try:
                self._child = Child(command, worker_variables(self.site.scratch, self._variables))
            except OSError as error:
                self._obstacle = f"the interpreter could not be started: {error.strerror}"
                return
        request = ProbeRequest(
            probe=step.name,
            job=job.facts,
            private_facts=job.private_facts,
            framework=framework_of(job.facts).rehearsal,
            model_config=job.model.config if job.model else None,
            rendezvous=rendezvous,
            target=self.site.target,
            gpus=self.site.gpus,
            libraries=dict(self.site.libraries),
            required=self.site.required,
            scratch=self.site.scratch,
            folder=folder,
            seconds=deadline - self._started,
        )
        self._child.send(msgspec.to_builtins(request))

    def finish(self, step: Step) -> ProbeResult:
        """The result of the probe that was begun."""
        fields: dict[str, Any] = {"status": "skipped", "detail": self._obstacle} if self._obstacle else self._answers()
        self.lasting = fields.pop("lasting", False) and not fields.get("caveats")
        if used_gpu := fields.pop("on_gpu", False):
            self.device = f"cuda:{self._gpu}"
        # Whatever went wrong may have poisoned the CUDA context or left a module half imported.
        if fields["status"] in ("failed", "timeout") or fields.pop("spoilt", False):
            self.stop()
        seconds = round(time.monotonic() - self._started, 2)
        # Until a probe has reached for the GPU, its pass says nothing about it.
        device = self.device if used_gpu or fields["status"] != "passed" else "cpu"
        known = {"name": step.name, "needed": step.needed, "device": device, "seconds": seconds}
        result = msgspec.convert(known | fields, ProbeResult)
        if result.failure and self.site.lacked_room(result.failure):
            return replace(result, status="skipped", detail=NO_ROOM, failure=None)
        if result.failure:
            stage = f"{fields['stage']}: " if "stage" in fields else ""
            return replace(result, detail=stage + result.failure.root.headline)
        return result

    def _answers(self) -> dict[str, Any]:
        assert self._child
        child = self._child
        fields: dict[str, Any] = {}
        try:
            while "status" not in fields:
                message = child.receive(self._deadline)
                if message is None:
                    failure = death(child.exit_status(), child.stderr_tail())
                    message = {"status": "failed", "failure": msgspec.to_builtins(failure)}
                fields |= message
        except TimeoutError:
            child.terminate()  # it prints its stack as it goes
            where = [fields.get("stage"), *(f"at {frame}" for frame in frames_in(child.stderr_tail())[-1:])]
            detail = ", ".join([f"no answer in {self._deadline - self._started:.0f} s", *filter(None, where)])
            fields |= {"status": "timeout", "detail": detail}
        return fields
