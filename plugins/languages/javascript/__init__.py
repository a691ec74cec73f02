"""The JavaScript language."""

from passgate.plugins.languages.javascript import assembly, visible_tests
from passgate.plugins.languages.javascript.job import ENVIRONMENT, build_job

__all__ = ["JavaScript"]


class JavaScript:
    """Reads JavaScript tests and replies, and describes how to run them."""

    environment = ENVIRONMENT
    find_tests = staticmethod(visible_tests.find_tests)
    read_tests = staticmethod(visible_tests.read_tests)
    assemble = staticmethod(assembly.assemble)
    job = staticmethod(build_job)
