"""The table of training frameworks. Each has one file, which defines FRAMEWORK; shared/ has what they are built from.

Every static check loads these files, so they import nothing heavy.
"""

from collections.abc import Mapping
from importlib import import_module

from envdoctor.frameworks.shared.framework import Framework
from envdoctor.frameworks.shared.stand_ins import OTHER_FRAMEWORK, UNSTATED_FRAMEWORK
from envdoctor.model.job import Value


def _defined_in(module: str) -> Framework:
    framework: Framework = import_module(f"{__name__}.{module}").FRAMEWORK
    return framework


# Where a config or a set of flags fits several equally well, the first is taken.
FRAMEWORKS = (
    _defined_in("transformers"),
    _defined_in("trl"),
    _defined_in("axolotl"),
    _defined_in("llamafactory"),
    _defined_in("torchtune"),
    _defined_in("unsloth"),
    _defined_in("swift"),
    _defined_in("llama_recipes"),
)
PUBLIC_FRAMEWORKS = tuple(framework for framework in FRAMEWORKS if framework.public)
PATCHING_FRAMEWORKS = tuple(framework for framework in FRAMEWORKS if framework.patches)
PATCHING_MODULES = {module: framework for framework in PATCHING_FRAMEWORKS for module in framework.modules}
COMMANDS = {name: command for framework in FRAMEWORKS for command in framework.commands for name in command.names}
_BY_NAME = {framework.name: framework for framework in FRAMEWORKS}


def framework_named(name: Value | None) -> Framework:
    """The framework of that name. `other` and None get stand-ins, so that any trait can be asked of the result."""
    if name is None:
        return UNSTATED_FRAMEWORK
    return _BY_NAME.get(str(name), OTHER_FRAMEWORK)


def framework_of(facts: Mapping[str, Value]) -> Framework:
    """The framework that a job's facts name."""
    return framework_named(facts.get("framework"))
