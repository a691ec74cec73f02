"""A model's reply, whole or streamed. It is kept as bytes, and parsed only as far as someone asks."""

from passgate.upstream.replies.base import Reply, ReportedError
from passgate.upstream.replies.named import NamedStream
from passgate.upstream.replies.streamed import StreamedReply
from passgate.upstream.replies.synthetic import synthetic_reply, with_text
from passgate.upstream.replies.whole import WholeReply

__all__ = ["NamedStream", "Reply", "ReportedError", "StreamedReply", "WholeReply", "synthetic_reply", "with_text"]
