"""The all-reduce probe names NCCL's network from NCCL's log."""

import pytest

from probes.all_reduce import nccl_network


@pytest.mark.parametrize(
    ("log", "network"),
    [
        ("NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0/GDRDMA\n", "IB with GPUDirect RDMA"),
        ("NCCL INFO Channel 01 : 1[4000] -> 0[4000] [receive] via NET/Socket/0\n", "Socket"),
        ("NCCL INFO Using network AWS Libfabric\n", "AWS Libfabric"),
        ("", "a network that it did not name"),
    ],
)
def test_nccls_network_is_read_from_its_log(log, network):
    assert nccl_network(log) == network
