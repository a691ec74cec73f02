"""Which columns are text, and which reasons are kept without it."""

import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import Boolean, Float, Integer

from passgate.ledger import (
    reasons,
    text_columns,
)
from passgate.ledger.reasons import without_text
from passgate.ledger.tables import TABLES, UtcTime
from tests.support.paths import ROOT

# Names from the config, words of our own, hashes, and the labels that a client chose to attach.
NOT_TEXT = {
    "requests": "id route policy key session tags experiment arm task_id test_source verdict model path language unit"
    " agent task reported mode policy_version",
    "attempts": "request_id model action verdict failure flags finish_reason tokens_source price price_source meter"
    " energy_method energy_source borrowed_from deployment",
    "energy": "meter source host",
    "arms": "experiment arm limits settings source_experiment source_arm",
    "journal": "experiment key",
    "settlements": "request_id energy_method",
    "sessions": "key",
    "keys": "name digest terms",
    "key_holds": "id key day request_id",
    "key_receipts": "id",
    "key_spend": "key day",
    "unsummed": "request_id",
    "summands": "request_id route model key experiment verdict failure",
    "sums": "route model key",
    "kinds": "route model key experiment verdict failure",
    "tagged": "request_id tag",
}
SEALED_OR_NOT_WRITTEN = {"sessions": ["state"]}


def test_every_column_that_could_hold_text_is_classed():
    unclassed = [
        f"{name}.{column.name}"
        for name, table in TABLES.items()
        for column in table.c
        if not isinstance(column.type, Boolean | Float | Integer | UtcTime)
        and column.name not in NOT_TEXT.get(name, "").split()
        and not any(
            column.name in kind.get(name, ())
            for kind in (text_columns.TEXT, text_columns.REASONS, SEALED_OR_NOT_WRITTEN)
        )
    ]
    assert unclassed == [], "list each in ledger/text_columns.py, or in NOT_TEXT above"


@pytest.mark.parametrize(
    ("reason", "failure", "kept"),
    [
        ("no visible tests", None, "no visible tests"),
        ("timed out after 0.3 s", "upstream", "timed out after 0.3 s"),
        ("status 400: you said 'my secret'", "upstream", "status 400: …"),
        ("status 400: the reply holds no code", "upstream", "status 400: …"),
        ("test_secret: timed out after 3 s", "timeout", "timeout: …"),
        ("SyntaxError: def secret(", "compile", "compile: …"),
        ("no visible tests in secret.py", None, "…"),
        ("the limit on usd leaves no room for a call to big", None, "the limit on usd leaves no room…"),
        (
            "the reply names a file outside the project: " + "secret/" * 999,
            None,
            "the reply names a file outside the project: …",
        ),
        (None, "compile", None),
    ],
)
def test_what_is_kept(reason, failure, kept):
    assert without_text(reason, failure) == kept == without_text(kept, failure)


@given(st.sampled_from(reasons._LINES.splitlines()), st.text(), st.integers(0, 120))
def test_no_word_gets_through_any_line(line, noise, at):
    filled = line.replace("#", "12").replace("…", f"MARK{noise}")
    for reason in (filled, f"{filled[:at]}MARK{filled[at:]}"):
        assert "MARK" not in (kept := without_text(reason))
        assert without_text(kept) == kept


def test_every_fixed_reason_for_not_checking_is_kept():
    sources = [path.read_text() for folder in ("core", "plugins") for path in (ROOT / folder).rglob("*.py")]
    raised = [
        node.args[0].value
        for source in sources
        if "Unverifiable(" in source
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Unverifiable"
        if isinstance(node.args[0], ast.Constant)
    ]
    assert len(raised) > 30
    assert [reason for reason in raised if without_text(reason) != reason] == [], "add each to ledger/reasons.py"
