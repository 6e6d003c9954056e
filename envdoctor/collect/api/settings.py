"""What a job's config and flags ask of the libraries: each setting is a keyword of the trainer's arguments."""

import ast
from collections.abc import Iterator, Sequence

from envdoctor.model.api import Script, Step
from envdoctor.model.job import Job
from envdoctor.model.parser import Parser, Settings
from envdoctor.model.setup import Entries


def read_settings_needs(settings: Entries, scripts: Sequence[tuple[str, ast.Module]], job: Job) -> Iterator[Script]:
    framework = job.facts.get("framework")
    if framework in ("axolotl", "torchtune", "unsloth"):  # they translate their settings themselves
        return
    is_trl = framework == "trl" and job.facts.get("trainer") in ("sft", "dpo", "grpo")
    arguments = f"trl.{str(job.facts['trainer']).upper()}Config" if is_trl else "transformers.TrainingArguments"
    by_trl = is_trl and "@framework" in settings and settings["@framework"].value == "trl" and not scripts
    words = {word for _, tree in scripts for word in _words(tree)} | ({"config"} if by_trl else set())
    # This parser refuses what it does not know. Other programs may skip it, or take it as their own.
    refused = "parse_args_into_dataclasses" in words and "return_remaining_strings" not in words
    steps: dict[str, list[Step]] = {}
    for key, entry in settings.items():
        if key.isidentifier() and key not in words and entry.source not in dict(scripts):
            steps.setdefault(entry.source, []).append(Step("keyword", arguments, True, key, entry.line or 0))
    for source, found in steps.items():
        are_flags = not any(step.line for step in found)
        parser: Parser = "trl" if by_trl else "strict" if refused and are_flags else "unknown"
        yield Settings(source, possible=tuple(found), parser=parser)


def _words(tree: ast.Module) -> Iterator[str]:
    """The names and options that a script defines or calls."""
    for node in ast.walk(tree):
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            yield node.target.id
        elif isinstance(node, ast.Call):
            yield getattr(node.func, "attr", "")
            yield from (each.arg for each in node.keywords if each.arg == "return_remaining_strings")
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.startswith("--"):
            yield node.value[2:].replace("-", "_")
