from ..all_reduce import nccl_network  # noqa: F401  # forward
