"""Scheduler contracts, and the reports of many nodes as one."""
