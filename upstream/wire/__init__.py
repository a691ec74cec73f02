"""The APIs that clients and models speak. The engine and the policies see Chat Completions alone."""

from passgate.upstream.wire.origin import Origin

__all__ = ["Origin"]
