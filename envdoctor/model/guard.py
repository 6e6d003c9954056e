"""A collector that crashes is noted, its facts stay unknown, and the others stand."""

from collections.abc import Callable
from typing import TypeVar

from envdoctor.model.crash import Crash, crash_of
from envdoctor.model.errors import EnvdoctorError

Facts = TypeVar("Facts")
Unknown = TypeVar("Unknown")


class Guard:
    def __init__(self) -> None:
        self.crashes: tuple[Crash, ...] = ()

    def __call__(self, subject: str, collector: Callable[[], Facts], unknown: Unknown) -> Facts | Unknown:
        try:
            return collector()
        except EnvdoctorError:
            raise
        except Exception as error:
            self.crashes += (crash_of(subject, error),)
            return unknown
