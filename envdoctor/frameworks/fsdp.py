"""The fsdp_config table, which accelerate, transformers and axolotl share."""

from envdoctor.frameworks.builder import Statement, word
from envdoctor.model.setup import Entry


def spellings(name: str) -> tuple[str, ...]:
    return f"fsdp_{name}", f"fsdp_config.fsdp_{name}", f"fsdp_config.{name}"


def read_fsdp(said: Statement, chosen_by: Entry) -> None:
    version = said.first(*spellings("version"))
    said.say("distributed", "fsdp2" if word(version) == "2" else "fsdp", chosen_by)
    said.copy("cpu_ram_efficient_loading", *spellings("cpu_ram_efficient_loading"))
    checkpointing = said.first(*spellings("activation_checkpointing"))
    if checkpointing and word(checkpointing) != "false" and not said.job.facts.get("gradient_checkpointing"):
        said.withdraw("gradient_checkpointing", checkpointing)  # FSDP's own kind, which the model does not know of
    offload = said.first(*spellings("offload_params"), "fsdp_config.cpu_offload")
    if offload is None and "offload" in str(chosen_by.value).lower():  # as in "full_shard offload"
        offload = Entry(True, chosen_by.source, assumed=chosen_by.assumed)
    said.offloads(offload, offload)  # the optimizer runs where the parameters are
