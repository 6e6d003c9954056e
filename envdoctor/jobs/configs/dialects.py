"""Runs the readers of each program's settings, and tells whose dialect a set of flags is in."""

from collections.abc import Callable

from envdoctor.facts import ALL_FACTS
from envdoctor.frameworks import FRAMEWORKS, transformers
from envdoctor.frameworks.shared.builder import JobBuilder
from envdoctor.frameworks.shared.framework import Confidence, Dialect, Framework
from envdoctor.model.settings import Settings


def read_with(read: Callable[[JobBuilder], None], settings: Settings) -> JobBuilder:
    """The job facts that a reader finds in one program's settings."""
    builder = JobBuilder(settings, ALL_FACTS)
    read(builder)
    return builder


def dialect_of(framework: Framework) -> Dialect:
    """How a framework's settings are read: in its own dialect, or else in that of transformers."""
    return framework.dialect or transformers.DIALECT


def framework_of_flags(flags: Settings) -> Framework:
    """The framework whose flags these look like. Without any sign of another, that is transformers."""
    recognised = (framework for framework in FRAMEWORKS if flags_confidence(framework, flags))
    return next(recognised, transformers.FRAMEWORK)


def flags_confidence(framework: Framework, flags: Settings) -> Confidence:
    """How sure it is that the flags of a script are meant for a framework."""
    recognise = framework.dialect and framework.dialect.recognise_flags
    return recognise(flags) if recognise else Confidence.NONE


def config_confidence(framework: Framework, config: Settings) -> Confidence:
    """How sure it is that a config is written for a framework."""
    recognise = framework.dialect and framework.dialect.recognise_config
    return recognise(config) if recognise else Confidence.NONE
