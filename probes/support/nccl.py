"""What NCCL says of itself under NCCL_DEBUG=INFO."""

import re


def nccl_network(log: str) -> str:
    """From lines such as `Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0/GDRDMA` and `Using network IB`."""
    names = re.findall(r" via NET/([^/\n]+)/", log) or re.findall(r"Using network (.+)", log)
    direct = " with GPUDirect RDMA" if re.search(r" via NET/.*/GDRDMA", log) else ""
    return " and ".join(sorted({name.strip() for name in names})) + direct or "a network that it did not name"
