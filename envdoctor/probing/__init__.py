"""Chooses the probes for a job, runs them in workers and caches their results.

`flow.run_probes` is the entry. It takes the probes from `plan`, and what it can from `cache`. `runner` runs the rest,
each in a `worker`, and hands a failure to `retries` and then to `bisect`. The probes themselves are in probes/.
"""
