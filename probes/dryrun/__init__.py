"""The dry run's hook. It runs inside every Python process of the user's job, and patches libraries as they load.

No module here imports a library at its top, since the job may never import it, or may set variables first.
"""
