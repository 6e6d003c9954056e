"""An environment from whatever people paste: reports, listings, banners and prose, alone or mixed."""

import re
from typing import NamedTuple

from envdoctor.model.job import Job
from envdoctor.sources.pastes.banners import read_banner
from envdoctor.sources.pastes.claims import Claims, Trust
from envdoctor.sources.pastes.facts import facts_of
from envdoctor.sources.pastes.gpus import NvidiaSmi
from envdoctor.sources.pastes.job import JobLines
from envdoctor.sources.pastes.labels import Labels
from envdoctor.sources.pastes.lines import FRAME, plain_lines
from envdoctor.sources.pastes.listings import Listings
from envdoctor.sources.pastes.prose import ceiling_under, is_a_reply_that_works, read_prose
from envdoctor.sources.saved_report import Facts, embedded_report

_OWN_FINDING = re.compile(r"(?:Why|Seen|Fix|Or|More): ")


class Paste(NamedTuple):
    facts: Facts
    job: Job
    recognised: bool  # a known label may have an answer that tells nothing


def parse_paste(text: str, source: str) -> Paste:
    """The facts that the text states. Lines of any other kind are passed over."""
    if saved := embedded_report(text, source):
        return Paste(*saved, recognised=True)
    claims = Claims()
    listings, labels, smi, job = Listings(claims), Labels(claims), NvidiaSmi(claims), JobLines(source)
    recognised = is_code = False
    for line in plain_lines(text):
        # A frame's source line, and the rest of an install command, can look like pins.
        was_code = is_code
        is_code = bool(FRAME.match(line.text)) or (line.text[-1] == "\\" and (was_code or " install" in line.text))
        if (was_code and ":" not in line.text) or _OWN_FINDING.match(line.text):
            continue
        if is_a_reply_that_works(line.text) and claims.packages:
            claims.others_speak = True
        if (
            listings.read(line)
            or job.read(line)
            or smi.read(line)
            or read_banner(line, claims)
            or labels.read(line)
            or read_prose(line, claims)
        ):
            recognised |= claims.ceiling is not None
        elif line.text[-1] == ":":
            claims.ceiling = ceiling_under(line.text)
        elif claims.ceiling is None or line.text[-1] in ".!?":
            claims.ceiling = Trust.IMPORTED
    listings.end_run()
    facts = facts_of(claims)
    return Paste(facts, job.job(), recognised or bool(facts))
