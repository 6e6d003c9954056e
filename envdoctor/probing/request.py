from envdoctor.probing.worker import Rendezvous  # noqa: F401  # forward
