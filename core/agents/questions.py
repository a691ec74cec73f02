"""Whether a reply waits for the user's answer. In doubt it does, since a question must never be bounced."""

import re

from passgate.agents import tags

_READ = 4000
"""Characters read at each end of a reply."""
_LIST_ITEM = re.compile(r"\s*(?:[-*•|]|\(?\w[.)]\s|option \w\b)")
_SENTENCE = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff1f])|\n")
_NOT_PROSE = re.compile(r"`[^`\n]*+`|https?://\S++|\"[^\"\n]*+\"(?=[ ,.])")
_MARK = re.compile(r"[?\uff1f\u061f][\W_]*$")
_REQUEST = re.compile(
    r"\b(?:please|kindly) (?:confirm|clarify|provide|specify|share|choose|pick|advise|tell|send|paste|approve|decide)"
    r"|\b(?:let me know|tell me) (?:which|what|whether|how|where|when|once|your)\b"
    r"|\bi(?: will|'ll)? need (?:you to|your|to know|a decision|more (?:information|details)|[\w ]{1,40} from you)"
    r"|\b(?:waiting (?:for|on)|awaiting) (?:you|confirmation|approval)|\b(?:once|after) you (?:confirm|decide|tell)"
    r"|\byour call\b|\breply with\b|\b(?:say the word|go-ahead)\b"
)
_CLAIM = re.compile(
    r"\b(?:done|fixed|implemented|resolved|finished|completed?|all set|in place|updated|added|changed|replaced|removed"
    r"|renamed|refactored|corrected|created|rewrote|moved|switched|patched|applied|migrated|extracted|converted"
    r"|pass(?:es|ed|ing)?|green|works|now \w+s|(?:is|are|should) now|the fix|no longer)\b"
)
_UNFINISHED = re.compile(
    r"\b(?:still|yet|so far|halfway|partial(?:ly)?|remain(?:s|ing)?|before (?:i|we|\w+ing)|can(?:'t|not)"
    r"|could(?:n't| not)|unable|blocked|stuck|unsure|not sure|unclear|ambiguous|conflicts?|contradicts?|fails?"
    r"|(?:is|are|now) failing|breaks?|broke|denied|stopped|paused|first (?:step|part|half)|step \d|phase \d"
    r"|next step|expects?|would)\b(?! you)"
)
_OFFER = re.compile(
    r"\b(?:want me to|(?:would|do) you (?:also )?(?:like|want)|should i|shall i|need me to|want (?:an?|the))\b"
)
_A_CHOICE = re.compile(r"\b(?:which|proceed|continue|go ahead|keep going|instead|prefer|revert|the rest|or)\b")
_WRAPPING_UP = re.compile(r"\b(?:commit|push|pull request|pr|changelog|walk you through|explain)\b")
_PLEASANTRY = re.compile(
    r"\b(?:any(?:thing)? (?:else|other|more|further)|something else|what(?:'s| is)? next|what else|to do next"
    r"|(?:does|do|did) (?:that|this|it|these|everything) (?:help|work|look|make sense|fix|solve|resolve)"
    r"|(?:sounds?|looks?) (?:good|ok|right)|any questions|what you think|how it goes"
    r"|(?:can|could) you (?:try|give it|re-?run|verify|check (?:that|it|if|whether)|confirm (?:it|that it)))"
)


def asks_user(reply: str) -> bool:
    prose = _prose(reply)
    asked = [sentence for sentence in _closing(prose) if _MARK.search(sentence) or _REQUEST.search(sentence)]
    if not asked:
        return False
    told = " ".join(sentence for sentence in _SENTENCE.split(prose) if sentence not in asked)
    if _UNFINISHED.search(told):
        return not (_CLAIM.search(told) and all(map(_PLEASANTRY.search, asked)))
    if _CLAIM.search(told):
        return not all(map(_is_courtesy, asked))
    return not all(map(_PLEASANTRY.search, asked))


def _is_courtesy(question: str) -> bool:
    if _PLEASANTRY.search(question):
        return True
    return bool(_OFFER.search(question) and (_WRAPPING_UP.search(question) or not _A_CHOICE.search(question)))


def _prose(reply: str) -> str:
    said = tags.without(reply, ("think", "thinking")).rpartition("</think>")[2]
    said = "\n".join(said.split("```")[::2]).strip()
    if len(said) > 2 * _READ:
        said = f"{said[:_READ]}\n\n{said[-_READ:]}"
    return _NOT_PROSE.sub("it", said).lower().replace("\u2019", "'").replace("**", "")


def _closing(prose: str) -> list[str]:
    """The last sentences, with any list of options. A question further up is one that the reply went on to answer."""
    sentences: list[str] = []
    plain = 0
    for line in reversed(prose.splitlines()):
        if line.lstrip().startswith("#"):
            continue
        for sentence in reversed([part for part in _SENTENCE.split(line) if part.strip()]):
            # "Why did it fail? The index was off by one."
            if not (plain and re.match(r"\W*(?:why|what (?:was|went|changed|happened)|the \w+( \w+)?\?)", sentence)):
                sentences.append(sentence)
            plain += not (_LIST_ITEM.match(line) or _MARK.search(sentence))
        if plain > 3:
            break
    return sentences
