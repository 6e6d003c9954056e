"""The options that make a Request, for the commands that share them."""

import inspect
from collections.abc import Callable
from typing import Any

from envdoctor.cli import options
from envdoctor.cli.streams import say
from envdoctor.pipeline.flow import notes_on
from envdoctor.pipeline.request import DEFAULT_TIMEOUT, Request
from envdoctor.render.plain import printable

Command = Callable[..., None]
PROBE_OPTIONS = ("no_probes", "probes", "require_gpu")


def _request(
    launch: tuple[str, ...],
    python: options.Python = None,
    pastes: options.Pastes = None,
    job_files: options.JobFiles = None,
    settings: options.Settings = None,
    no_probes: options.NoProbes = False,
    probes: options.Probes = None,
    require_gpu: options.RequireGpu = False,
    timeout: options.Timeout = DEFAULT_TIMEOUT,
    no_cache: options.NoCache = False,
    rule_folders: options.RuleFolders = None,
    ignored: options.Ignored = None,
) -> Request:
    return Request(
        python=python,
        pastes=tuple(pastes or ()),
        job_files=tuple(job_files or ()),
        settings=tuple(settings or ()),
        no_probes=no_probes,
        probes=tuple(probes or ()),
        require_gpu=require_gpu,
        timeout=timeout,
        no_cache=no_cache,
        rule_folders=tuple(rule_folders or ()),
        ignored=tuple(ignored or ()),
        command=launch,
    )


def takes_request(*, without: tuple[str, ...] = (), project: bool = True) -> Callable[[Command], Command]:
    """Gives a command check's options in place of its parameter `request`, which they fill.

    A command's options are read from its signature alone, so that is what has to be shared.
    Without `project`, the command decides for itself whether pyproject.toml may be read.
    """

    def decorate(command: Command) -> Command:
        declared = inspect.signature(_request).parameters
        shared = {name: each for name, each in declared.items() if name not in ("launch", *without)}
        own = {name: each for name, each in inspect.signature(command).parameters.items() if name != "request"}

        def with_options(launch: tuple[str, ...], **given: Any) -> None:
            request = _request(launch, **{name: given[name] for name in shared})
            if project:
                request = request.in_project(with_job="probes" not in without)
                for note in notes_on(request):
                    say(printable(note))
            command(request=request, **{name: given[name] for name in own})

        parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (shared | own).values()]
        with_options.__name__, with_options.__doc__ = command.__name__, command.__doc__
        with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return with_options

    return decorate
