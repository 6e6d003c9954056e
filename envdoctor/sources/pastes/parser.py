"""Reads a paste line by line, offering each line to the reader of each shape."""

import re
from typing import NamedTuple, get_args

from envdoctor.model.environment import Environment
from envdoctor.model.job import Job
from envdoctor.model.report_format import DetailLabel
from envdoctor.sources.pastes.banners import read_banner
from envdoctor.sources.pastes.claims import Claims, Trust
from envdoctor.sources.pastes.environment import resolve_environment
from envdoctor.sources.pastes.gpus import NvidiaSmiReader
from envdoctor.sources.pastes.job import JobReader
from envdoctor.sources.pastes.labels import LabelReader
from envdoctor.sources.pastes.lines import FRAME, plain_lines
from envdoctor.sources.pastes.listings import ListingReader
from envdoctor.sources.pastes.prose import read_prose, says_cannot_reproduce, trust_under_heading
from envdoctor.sources.printed_report import split_findings, with_labelled_facts
from envdoctor.sources.saved_report import embedded_reports, read_report_json
from envdoctor.sources.version_source import EnvironmentFields, stated_fields

# A line of one of envdoctor's findings that was quoted without its title.
_FINDING_DETAIL = re.compile(rf"(?:{'|'.join(get_args(DetailLabel))}): ")


class Paste(NamedTuple):
    """What a paste states."""

    environment: Environment
    job: Job
    recognised: bool  # it may be even so with no facts: a known label can have an answer that tells nothing

    @property
    def facts(self) -> EnvironmentFields:
        """The fields of the environment that it states."""
        return stated_fields(self.environment)


def parse_paste(text: str, source: str) -> Paste:
    """Returns the facts that the text states. Lines of any other kind are skipped."""
    if report_json := next(embedded_reports(text), None):
        saved = read_report_json(report_json, source)
        return Paste(saved.environment, saved.job, recognised=True)
    claims = Claims()
    listings, job = ListingReader(claims), JobReader(source)
    labels, nvidia_smi = LabelReader(claims), NvidiaSmiReader(claims)
    recognised = code_follows = False
    for line in plain_lines(with_labelled_facts(split_findings(text).rest)):
        # A frame's source line, and the rest of an install command, can look like pins.
        is_code = code_follows
        command_continues = line.text.endswith("\\") and (is_code or " install" in line.text)
        code_follows = command_continues or bool(FRAME.match(line.text))
        if (is_code and ":" not in line.text) or _FINDING_DETAIL.match(line.text):
            continue
        if says_cannot_reproduce(line.text) and claims.packages:
            claims.in_replies = True
        if (
            listings.read(line)
            or job.read(line)
            or nvidia_smi.read(line)
            or read_banner(line, claims)
            or labels.read(line)
            or read_prose(line, claims)
        ):
            recognised |= claims.max_trust is not None
        elif line.text.endswith(":"):
            claims.max_trust = trust_under_heading(line.text)
        elif claims.max_trust is None or line.text[-1] in ".!?":  # the heading's section is over
            claims.max_trust = Trust.IMPORTED
    listings.end_run()
    environment = resolve_environment(claims)
    return Paste(environment, job.job(), recognised or environment != Environment())
