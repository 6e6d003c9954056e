"""Reads the fsdp_config table, which accelerate, the Trainer and the frameworks on top of them share."""

from msgspec.structs import replace

from envdoctor.frameworks.shared.builder import JobBuilder
from envdoctor.model.settings import Setting


def fsdp_keys(name: str) -> tuple[str, ...]:
    """The keys under which one FSDP setting may be written."""
    return f"fsdp_{name}", f"fsdp_config.fsdp_{name}", f"fsdp_config.{name}"


def read_fsdp(builder: JobBuilder, chosen_by: Setting) -> None:
    """Set the facts of a job in which the setting `chosen_by` turns FSDP on."""
    is_version_2 = builder.text(*fsdp_keys("version")) == "2"
    builder.set("distributed", "fsdp2" if is_version_2 else "fsdp", chosen_by)
    builder.copy("cpu_ram_efficient_loading", *fsdp_keys("cpu_ram_efficient_loading"))
    checkpointing = builder.setting(*fsdp_keys("activation_checkpointing"))
    if checkpointing and checkpointing.lower_text != "false" and not builder.fact("gradient_checkpointing"):
        builder.withdraw("gradient_checkpointing", checkpointing)  # FSDP's own kind, which the model does not know of
    offload = builder.setting(*fsdp_keys("offload_params"), "fsdp_config.cpu_offload")
    if offload is None and "offload" in str(chosen_by.value).lower():  # as in "full_shard offload"
        offload = replace(chosen_by, value=True)
    builder.set_offload(offload, offload)  # the optimizer runs where the parameters are
