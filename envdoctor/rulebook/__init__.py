"""Loads, validates and evaluates the rules.

`loader.load_rules` reads them. `findings.rule_findings` judges them on the facts alone, before anything has failed.
`symptoms.matching_rules` finds those that explain a failure. `examples.rule_problems` runs a rule's own examples.
"""
