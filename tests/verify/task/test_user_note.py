import json

import pytest

from passgate import CaseResult, Check
from passgate.upstream.replies import WholeReply, with_text
from passgate.upstream.wire.dialects import DIALECTS
from passgate.verify.task.user_note import note_for, without_notes
from tests.upstream.wire.servers import Chat, Messages, Responses, Turn

NOTE = "[passgate] This task is not done."
SERVERS = {"chat": Chat, "responses": Responses, "messages": Messages}


def failing(*ids):
    results = tuple(CaseResult(id=id, outcome="failed") for id in ids)
    return Check(verdict="failed", failure="wrong_answer", results=results)


def test_what_the_note_says():
    assert note_for(failing("a", "b`\nc", "d", "e"), names_tests=True) == (
        "[passgate] This task is not done: the project's tests fail (`a`, `b' c`, `d`, and more)."
    )
    assert "test_a.py" not in note_for(failing("test_a.py"), names_tests=False)
    assert "changed existing tests (`t`)" in note_for(Check(verdict="passed", changed_tests=("t",)), names_tests=True)
    assert note_for(Check(verdict="passed", fixed=("t",)), names_tests=True) is None


def sent_back(reply):
    if reply.dialect.name == "responses":
        return reply.native["output"]
    return [
        {"role": "assistant", "content": reply.native["content"]}
        if reply.native
        else reply.body["choices"][0]["message"]
    ]


@pytest.mark.parametrize("api", SERVERS)
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("turn", [Turn("Done.", "Hmm."), Turn("", "", [("a", "finish", {})])], ids=["words", "call"])
def test_the_client_gets_the_note_and_the_model_never_sees_it(api, stream, turn):
    whole = WholeReply.from_body(SERVERS[api](turn).whole({"model": "m"}), DIALECTS[api])
    noted = with_text(whole.as_stream() if stream else whole, NOTE)
    assert noted.content.text == ("Done.\n\n" if turn.text else "") + NOTE
    assert (noted.content.calls_tools, noted.usage) == (whole.content.calls_tools, whole.usage)
    returned = without_notes(sent_back(WholeReply.of(noted) if stream else noted))
    assert "passgate" not in json.dumps(returned)
    assert stream or returned == sent_back(whole)


def test_a_user_may_quote_the_note():
    conversation = [{"role": "user", "content": f"Why this?\n\n{NOTE}"}]
    assert without_notes(conversation) == conversation
