"""The messages of envdoctor's own failures are part of the rule format."""

from envdoctor.model import failure


def test_the_messages_that_rules_match_keep_their_wording():
    assert (failure.LOSS_IS_NAN, failure.LOSS_IS_ZERO) == ("loss is nan", "loss is zero")
    assert (failure.GRAD_NORM_IS_NAN, failure.GRAD_NORM_IS_ZERO) == ("grad_norm is nan", "grad_norm is zero")
    assert failure.killed_by("SIGBUS") == "killed by SIGBUS"
