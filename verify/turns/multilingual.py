"""The few words by which a courtesy is told from a question in languages other than English.

They are Spanish, Portuguese, French, Italian, German, Dutch, Polish, Russian, Chinese, Japanese and Korean.
"""

import re


def _word_pattern(words: str, unspaced: str) -> re.Pattern[str]:
    """`_` in a word is a space, and `*` is any ending. The `unspaced` are found inside other words too."""
    spaced = "|".join(words.split()).replace("_", " ").replace("*", r"\w*+")
    return re.compile(rf"\b(?:{spaced})\b|{'|'.join(unspaced.split())}")


_FINISHED = _word_pattern(
    """listo hecho terminad* terminé arreglad* arreglé corregid* corregí implementad* pronto feito corrigi corrigid*
    concluíd* corrigé* résolu* c'est_fait fatto corretto sistemato risolto completato fertig erledigt behoben
    korrigiert implementiert klaar opgelost gotowe naprawi* poprawi* готово исправ* добавл* реализова* сделано""",
    "完成 已修 已实现 已添加 完了 修正しました 実装しました 追加しました 완료 수정했 구현했 추가했",
)
# "But", "not", and what is missing or fails.
_OBSTACLE = _word_pattern(
    """pero no falta* falla* mas não falha* mais_(?:un|le|la|il|je) pas échou* ma non fallisc* aber nicht fehlt kein*
    maar niet geen ale nie но не нет""",
    "但 无法 未 失败 没有 しかし ですが ましたが ません 失敗 하지만 지만 실패 못",
)
# "Also", "anything else", and committing.
_FURTHER = _word_pattern(
    """también además algo_más também mais_alg* algo_mais aussi également autre_chose anche altro auch noch sonst
    ook nog też także również jeszcze также тоже ещё еще коммит* закоммит* commit*""",
    "还需要 还有 也 顺便 其他 提交 他に ほかに も コミット 다른 추가로 커밋",
)
# "Which", "how", "or", and "go on".
_CHOICE = _word_pattern(
    """cuál* qué cómo dónde o continú* qual quais como onde ou quel* comment où continu* quale come dove oppure
    welch* wie wo oder weiter* welk* hoe of któr* jak* albo lub как* котор* где или продолж*""",
    "哪 还是 如何 怎么 继续 どちら どの どれ それとも 続け てもいい てもよ 어떤 어느 아니면 계속",
)
_PLEASE = _word_pattern(
    "por_favor veuillez merci_de s'il_(?:vous|te)_plaît per_favore bitte alsjeblieft proszę пожалуйста",
    "请(?!求) ください 주세요",
)
_TELL_ME = _word_pattern(
    """confirm* confírm* indi[cq]* dime diga précis* conferma* dimmi bestätig* sag* teil* bevestig* potwierd* podaj
    подтверд* уточн* укаж* скаж*""",
    "确认 提供 告诉 选择 教えて 選んで 알려 선택",
)
_IF = _word_pattern("si se falls wenn als jeśli если", "如 若 れば 場合 으면 시면")


def is_finished(report: str) -> bool:
    return bool(_FINISHED.search(report)) and not _OBSTACLE.search(report)


def is_courtesy(question: str) -> bool:
    return bool(_FURTHER.search(question)) and not _CHOICE.search(question)


def is_request(sentence: str) -> bool:
    return bool(_PLEASE.search(sentence) and _TELL_ME.search(sentence)) and not _IF.search(sentence)
