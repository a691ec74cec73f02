"""A model's reply, whole or streamed. It is kept as bytes, and parsed only as far as someone asks."""

from passgate.upstream.replies.base import MOST_REPLY_BYTES, Content, Reply, ReportedError
from passgate.upstream.replies.choices import deltas
from passgate.upstream.replies.named import NamedStream
from passgate.upstream.replies.streamed import StreamedReply
from passgate.upstream.replies.synthetic import made
from passgate.upstream.replies.whole import WholeReply
from passgate.upstream.wire.sse import encode_event

__all__ = [
    "MOST_REPLY_BYTES",
    "Content",
    "NamedStream",
    "Reply",
    "ReportedError",
    "StreamedReply",
    "WholeReply",
    "deltas",
    "encode_event",
    "made",
]
