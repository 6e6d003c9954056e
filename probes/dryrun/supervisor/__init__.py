"""The processes that stand between envdoctor and the job. They set up the kernel's containment, and end the job.

They run in envdoctor's own interpreter. They are here because they share code with the hook.
"""
