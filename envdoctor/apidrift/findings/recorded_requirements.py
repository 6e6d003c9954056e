from envdoctor.apidrift.record.requirements import (
    declared_on_record,  # noqa: F401  # forward
    unmet_on_record,  # noqa: F401  # forward
)
