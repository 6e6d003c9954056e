"""From the claims of a paste to an Environment's fields."""

from msgspec.structs import replace

from envdoctor.hardware.tables import build_tagged
from envdoctor.model.environment import Environment, Origin, TorchBuild
from envdoctor.model.versions import could_be_same
from envdoctor.sources.pastes.claims import Claims, settle
from envdoctor.sources.pastes.gpus import settle_gpus
from envdoctor.sources.pastes.names import NOT_INSTALLED, UNKNOWN_VERSION
from envdoctor.sources.saved_report import Facts

_WHOLE_FREEZE_HAS = {"torch", "filelock", "typing-extensions", "sympy", "networkx", "jinja2"}


def facts_of(claims: Claims) -> Facts:
    stated = {key: settle(values, by_prefix=True) for key, values in claims.facts.items()}
    versions = {name: settle(values) for name, values in claims.packages.items()}
    facts: Facts = {key: value for key, (value, _) in stated.items() if value != UNKNOWN_VERSION}
    facts |= {key: claims.details[key] for key in ("wsl", "host_memory_mib") if key in claims.details}
    conflicts = {key: rivals for key, (_, rivals) in (stated | versions).items() if rivals}
    # Where one line gives a version and another says "not installed", not even its presence is known.
    packages = {
        name: value
        for name, (value, rivals) in versions.items()
        if value and value != NOT_INSTALLED and not (value == UNKNOWN_VERSION and NOT_INSTALLED in rivals)
    }
    if build := _torch_build(packages.get("torch", ""), facts.pop("torch_cuda", None), claims):
        # The table of published builds is for x86-64.
        facts["torch_build"] = (
            build if facts.get("machine", "x86_64") == "x86_64" else replace(build, architectures=None)
        )
    if "conda_build" in claims.details and could_be_same(claims.details["conda_build"][0], packages.get("torch", "")):
        facts["origins"] = {"torch": Origin("conda")}
    if packages:
        facts["packages"] = {
            name: value.partition("+")[0] if "*" in value else value for name, value in packages.items()
        }
        facts["packages_complete"] = claims.listed >= _WHOLE_FREEZE_HAS and "abridged" not in claims.details
    if absent := tuple(name for name, (value, _) in versions.items() if value == NOT_INSTALLED):
        facts["absent"] = absent
    gpus, rival_gpus = settle_gpus(claims)
    if gpus is not None:
        facts["gpus"] = gpus
    if conflicts or rival_gpus:
        facts["conflicts"] = conflicts | ({"gpus": rival_gpus} if rival_gpus else {})
    return {key: value for key, value in facts.items() if key in Environment.__struct_fields__}


def _torch_build(version: str, cuda: str | None, claims: Claims) -> TorchBuild | None:
    if tagged := build_tagged(version.replace(".*", "")):
        return tagged
    conda_version, conda_build = claims.details.get("conda_build", ("", None))
    if "rocm" in claims.details:
        return TorchBuild("rocm", claims.details["rocm"])
    if "xpu" in claims.details:
        return TorchBuild("xpu")
    if conda_build and could_be_same(conda_version, version) and not cuda:
        return TorchBuild("cpu") if conda_build == "cpu" else TorchBuild("cuda", conda_build)
    if cuda:
        # Only an index's wheel is known to have the published architectures.
        published = None if conda_build else build_tagged(f"{version}+cu{cuda.replace('.', '')}")
        return published or TorchBuild("cuda", cuda)
    if "no_cuda" in claims.details and "macos" not in claims.facts.get("platform", ()):
        return TorchBuild("cpu")
    return None
