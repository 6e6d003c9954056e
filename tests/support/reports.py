"""Reports and findings made by hand, and reports as their readers see them."""

import html
import io
import re

from markdown_it import MarkdownIt

from envdoctor.model.dry_run import DryRun, Rows
from envdoctor.model.environment import Environment
from envdoctor.model.finding import Finding
from envdoctor.model.report import Report, verdict_of
from envdoctor.render.terminal import write_report


def report_with(environment=None, *, job=None, findings=(), unchecked=(), **fields):
    """A report of these fields, with the verdict that follows from them. Its job facts come from --set."""
    defaults = {"job_sources": dict.fromkeys(job or (), "--set"), "job_assumed": (), "probes": ()}
    return Report(
        envdoctor="1",
        verdict=verdict_of(findings, unchecked),
        environment=environment or Environment(),
        job=job or {},
        findings=findings,
        unchecked=unchecked,
        **defaults | fields,
    )


def dry_run_with(**fields):
    defaults = {"completed": True, "stages": ("start", "load", "train"), "changes": (), "rows": Rows(40, 40)}
    return DryRun(**defaults | {"device": "gpu", "containment": "overlay", "seconds": 12.3} | fields)


def finding_with(**fields):
    return Finding(**{"id": "x", "severity": "error", "certainty": "known", "title": "T", "explanation": "E"} | fields)


def terminal_text(report):
    write_report(report, text := io.StringIO(), plain=True)
    return text.getvalue()


def browser_text(markdown):
    """The text that a browser would copy from rendered Markdown."""
    page = MarkdownIt("commonmark").enable("table").render(markdown)
    return html.unescape(re.sub(r"<[^>]*>", "", page))
