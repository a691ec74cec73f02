"""The Python language."""

from passgate.plugins.languages.python import assembly, visible_tests
from passgate.plugins.languages.python.job import ENVIRONMENT, build_job

__all__ = ["Python"]


class Python:
    """Reads Python tests and replies, and describes how to run them."""

    environment = ENVIRONMENT
    find_tests = staticmethod(visible_tests.find_tests)
    read_tests = staticmethod(visible_tests.read_tests)
    assemble = staticmethod(assembly.assemble)
    job = staticmethod(build_job)
