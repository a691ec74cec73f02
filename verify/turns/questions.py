"""Whether a reply waits for the user's answer. In doubt it does, since a question must never be bounced.

A reply that asks something is still a claim if it tells of no obstacle, and what it asks takes the work to be over:
it offers something further, offers to wrap up, or invites an opinion of the result.
"""

import re
from typing import NamedTuple

from passgate.think_tags import strip_thinking
from passgate.verify.turns import multilingual

_MAX_END_CHARS = 4000
"""Characters read at each end of a reply."""
_NOT_PROSE = re.compile(r'`[^`\n]*+`|https?://\S++|"[^"\n]*+"')
_SENTENCE = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff1f])|\n")
_LIST_ITEM = re.compile(r"\s*+(?:[-*•|]|\(?\w[.)]\s|option \w\b)")
_LISTED_OFFER = re.compile(r"(?<=me to):(?:\s*\n *(?:[-*•]|\d\.) [^\n]*+)+")
_QUESTION_MARK = re.compile(
    r"(?:[?\uff1f\u061f]|[すうん]か(?=。)|吗(?=。))[^\w?\uff1f\u061f]*+(?:\(?y(?:es)?/no?\W*+)?$"
)
_RHETORICAL = re.compile(r"\W*+(?:so,? )?(?:why|what (?:was|went|changed|happened|caused)|the \w+(?: \w+)?\?)")
_REQUEST = re.compile(
    r"(?:^|\bplease |\bkindly )(?:confirm|clarify|provide|specify|share|choose|pick|advise|send|paste|approve|decide)\b"
    r"|\b(?:let me know|tell me) (?:which|what|whether|how|where|when|once|your|the)\b"
    r"|\bi(?: will|'ll)? need (?:you to|your|to know|a decision|more (?:information|details)|[\w ]{1,40} from you)"
    r"|\b(?:wait(?:ing)? (?:for|on)|awaiting) (?:you|confirmation|approval)"
    r"|\b(?:once|after|when) you\b[^.]{0,80}\bi(?:'ll| will| can)\b|^say the word|\bthen (?:ask|tell) me\b"
    r"|\byour (?:call|decision|answer|approval|confirmation|preference|choice|go-ahead)\b"
    r"|\b(?:up to you|reply with|(?:type|say|reply) yes)\b"
    r"|^(?:can|could|would) you\b|\b(?:can't|cannot|unable to) (?:continue|proceed|go on) (?:without|until)\b"
    r"|\bi need [\w ]{1,60} to (?:continue|proceed|go on)\b|\buntil (?:you|i hear)\b"
    r"|\b(?:and|then) (?:paste|send|share)\b|\bif you (?:can )?(?:send|share|paste|provide|give|confirm)\b"
)

# What the rest of the reply says of the work.
_FINISHED = re.compile(
    r"\b(?:done|fixed|implemented|resolved|finished|completed?|all set|in place|corrected|pass(?:es|ed|ing)?|green"
    r"|works|now|the fix|no longer)\b"
)
_PAST_TENSE = re.compile(r"\b(?:[a-z]{3,}ed|(?:re)?wrote|made|built|split)\b")
_STUCK = re.compile(
    r"\b(?:still(?! (?:work|pass))|yet|so far|halfway|partial(?:ly)?|before (?:i|we|\w+ing)|can(?:'t|not)"
    r"|could(?:n't| not)|unable|blocked|stuck|unsure|not sure|unclear|ambiguous|contradicts?|disagrees?|denied"
    r"|stopped|paused"
    r"|(?<!no longer )(?:fails?|breaks?)|(?:is|are|now) failing|broke|red"
    r"|(?:\w+n't|not) (?:pass|work|compile)|ha(?:ve|s)(?:n't| not)"
    r"|plan|propos\w+|about to|going to|draft\w*)\b"
)
# Agents often say this of finished work, and then the gate's run is the only one.
_UNTESTED = re.compile(
    r"(?:n't|not|unable to)(?: yet| been able to| able to)? (?:re-?)?run\b[^.,;]{0,30}(?:tests?|suite)(?: yet)?"
)
_MORE_TO_DO = re.compile(
    r"\b(?:remain(?:s|ing)?|conflicts?|expects?|needs?|requires?|first (?:step|part|half)|step \d|phase \d|next step"
    r"|(?:but|it|that|this)\b[^.]{0,40} would|first\.|(?:side|half|part)\.)(?!\w)"
)

# What a question asks for.
_OFFER = re.compile(
    r"\b(?:(?:would|do) you (?:also )?(?:like|want|need)|should i|shall (?:i|we)|need me to|(?:ready|ok(?:ay)?) to"
    r"|can i help)\b|^\W*+(?:want|need)\b|\bwant me to\b|^would\b.{0,80}\b(?:help|helpful|useful)\b"
)
_PERMISSION = re.compile(r"\b(?:may i|am i allowed|permission|force|overwrite)\b")
_WRAPPING_UP = re.compile(
    r"\b(?:commit|push|merge|pull request|pr|changelog|release|ticket|walk you|walkthrough|expla\w+|summar\w+)\b"
)
_CHOICE = re.compile(
    r"\b(?:which|what|how|where|when|who|proceed|continue|go ahead|keep going|move on|start on|instead|prefer|revert"
    r"|roll\w* (?:\w+ )?back|undo|the rest|or(?! is th))\b"
)
_FURTHER = re.compile(r"\b(?:also|as well|too|similar|the same|while i'm)\b")
_EXTRA = re.compile(r"\b(?:tests? for|run|docs|document\w*|readme|do (?:those|that))\b")
_PLEASANTRY = re.compile(
    r"\b(?:any(?:thing)? (?:else|other|more|further)|something else|what else|what\b.{0,40}\bnext\W*+$"
    r"|(?:does|do|did) (?:that|this|it|these|everything) (?:help|work|make sense|fix|solve|resolve)"
    r"|(?:sounds?|looks?) (?:good|ok|right)|any questions|what you think|how it goes|good to go|happy with"
    r"|(?:can|could) you (?:try|give it|(?:re-?)?run (?:it|them|the tests)|re-?run|verify"
    r"|check (?:that|it|if|whether)|confirm (?:it|that it)))"
)
_SIGNING_OFF = re.compile(r"\banything else(?:\?| you(?:'d| would)? (?:like|need|want)| i can (?:help|do for))")


class _Progress(NamedTuple):
    is_finished: bool
    is_begun: bool
    has_more: bool


def asks_user(reply: str) -> bool:
    prose = _prose(reply)
    questions = {sentence for sentence in _closing_sentences(prose) if _is_question(sentence)}
    if not questions:
        return False
    report = " ".join(sentence for sentence in _SENTENCE.split(prose) if sentence not in questions)
    if all(map(_SIGNING_OFF.search, questions)) and _FINISHED.search(report):
        return False  # words of failure may well describe the bug
    if _STUCK.search(_UNTESTED.sub("", report)):
        return True
    if multilingual.is_finished(report) and all(map(multilingual.is_courtesy, questions)):
        return False
    progress = _Progress(*(bool(pattern.search(report)) for pattern in (_FINISHED, _PAST_TENSE, _MORE_TO_DO)))
    return not (report.strip() and all(_is_courtesy(question, progress) for question in questions))


def _is_question(sentence: str) -> bool:
    return bool(_QUESTION_MARK.search(sentence) or _REQUEST.search(sentence)) or multilingual.is_request(sentence)


def _is_courtesy(question: str, progress: _Progress) -> bool:
    if _PLEASANTRY.search(question):
        return True
    if _PERMISSION.search(question) or not _OFFER.search(question):
        return False
    if _WRAPPING_UP.search(question):
        return True
    if _CHOICE.search(question) or progress.has_more:
        return False
    # After a mere report of changes, any other offer may be of the rest of the task.
    return progress.is_finished or bool(_FURTHER.search(question) or (progress.is_begun and _EXTRA.search(question)))


def _prose(reply: str) -> str:
    text = "\n".join(strip_thinking(reply).split("```")[::2]).strip()
    if len(text) > 2 * _MAX_END_CHARS:
        text = f"{text[:_MAX_END_CHARS]}\n\n{text[-_MAX_END_CHARS:]}"
    text = _NOT_PROSE.sub("it", text).lower().replace("\u2019", "'").replace("**", "")
    return _LISTED_OFFER.sub(" do those?", text)


def _closing_sentences(prose: str) -> list[str]:
    """The last sentences, with any list of options. A question further up is one that the reply went on to answer."""
    sentences: list[str] = []
    statements = 0
    for line in reversed(prose.splitlines()):
        if line.lstrip().startswith("#"):
            continue
        is_listed = bool(_LIST_ITEM.match(line))
        for sentence in reversed([part for part in _SENTENCE.split(line) if part.strip()]):
            if not (statements and _RHETORICAL.match(sentence)):
                sentences.append(sentence)
            statements += not (is_listed or _QUESTION_MARK.search(sentence))
        if statements > 3:
            break
    return sentences
