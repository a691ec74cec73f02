"""The APIs that clients and models speak. The engine and the policies see Chat Completions alone."""

from passgate.wire.origin import Origin

__all__ = ["Origin"]
