"""A fix skips the releases that the record takes to work, but that a rule knows to fail."""

from tests.support.apidrift import errors, fix_changes, traceback


def test_an_upgrade_goes_past_the_releases_that_a_rule_knows_to_fail_alike(check):
    log = "TypeError: Accelerator.__init__() got an unexpected keyword argument 'dispatch_batches'"
    for text in (None, traceback("transformers/trainer.py", log)):
        finding = errors(check("transformers==4.37.2 accelerate==1.16.0", text))[0]
        assert fix_changes(finding) == ["transformers>=4.40.0", "accelerate<1.0.0"]
        assert "4.38" not in finding.fixes[0].summary
        assert finding.fixes[1].summary == "Downgrade accelerate to a release before 1.0.0"
