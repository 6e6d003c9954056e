"""A doctor for PyTorch / Hugging Face fine-tuning environments."""

__all__ = ["EnvdoctorError", "Report", "__version__", "check", "dry_run", "explain"]
__version__ = "0.1.0"

_HOMES = {
    "EnvdoctorError": "model.errors",
    "Report": "model.report",
    "check": "api",
    "dry_run": "api",
    "explain": "api",
}

# The command runs this file before it can handle Ctrl-C, so nothing is imported until it is asked for: not even typing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from envdoctor.api import check, dry_run, explain
    from envdoctor.model.errors import EnvdoctorError
    from envdoctor.model.report import Report
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _HOMES:
            raise AttributeError(f"module 'envdoctor' has no attribute {name!r}")
        return getattr(import_module(f"envdoctor.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
