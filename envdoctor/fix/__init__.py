"""`envdoctor fix`: searches for the smallest change of packages, verifies it and applies it.

Start at `flow`. `search` weighs the findings' `package_fixes`, using `resolver` to turn them into exact versions and
`predict` to check those. `describe` makes the best result a plan, `overlay` tries it, and `backup` makes it undoable.
"""
