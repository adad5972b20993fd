"""A short name for a line of shell, after the program that does its work."""

from __future__ import annotations

import os
import re

_PREPARING = {"cd", "test", "[", "[[", "command", "sleep", "export", "set", "source", ".", "umask", "ulimit", "mkdir"}
_PREPARING |= {"for", "while", "fi", "done"}
_WRAPPING = (
    r"if|then|else|do|!|nice|ionice|nohup|flock|timeout|env|sudo|exec|chronic|time|run-parts"
    r"|(ba|da|z)?sh|python[\d.]*|php[\d.]*|perl|ruby|node"
)
_LONGEST = 40


def names_for(command: str) -> list[str]:
    """The plain name, and then one with the word after it, for where that is taken."""
    parts = [re.findall(r"""[^\s"'(){}]+""", re.split(r"\d?[<>]|\s#", part)[0]) for part in re.split(r"[;&|]", command)]
    parts = [words for words in parts if words and not words[0].isdecimal()]
    commands = list(filter(None, map(_work_in, parts)))
    program, *rest = next((words for words in commands if words[0] not in _PREPARING), [*commands, ["job"]][0])
    name = _plain(re.sub(r"\.(sh|bash|py|pl|rb|php|js)$", "", os.path.basename(program))) or "job"
    return [name, *(f"{name}-{word}" for word in rest[:1] if re.fullmatch(r"[a-z][a-z-]{1,19}", word))]


def _work_in(words: list[str]) -> list[str]:
    """From the program on."""
    awaits_value = False
    for at, word in enumerate(words):
        if re.fullmatch(_WRAPPING, os.path.basename(word)):
            awaits_value = word.endswith("flock")
        elif word in ("-u", "--user"):
            awaits_value = True
        elif re.match(r"-|\w+=|[\d.]+[smhd]?$", word):
            continue
        elif awaits_value:
            awaits_value = False
        else:
            return words[at:]
    return []


def _plain(text: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-_")[:_LONGEST]
