"""Commands as a user types them: in a POSIX shell, and on Windows in PowerShell or cmd.exe. Pure.

R cannot tell which of the two a Windows user will open, so a command has both spellings where they differ. A leading
~ is the home folder, as a snapshot writes it, and has to stay outside the quotes.
"""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

_BARE_ON_WINDOWS = re.compile(r"[\w./:\\+-]+")


class Command(NamedTuple):
    text: str  # on Windows, for PowerShell
    for_cmd: str = ""  # empty where `text` serves cmd.exe too

    def in_words(self) -> str:
        if self.for_cmd:
            return f"`{self.text}` in PowerShell, or `{self.for_cmd}` in the Command Prompt"
        return f"`{self.text}` in a terminal"


def command(os: str, *steps: Sequence[str]) -> Command:
    """Each step is a program and its arguments. `os` is as platform.system() names it."""
    if os != "Windows":
        return Command("; ".join(" ".join(map(for_posix, step)) for step in steps))
    # To cmd.exe, a slash in the program's path begins an option.
    steps = tuple([program.replace("/", "\\"), *arguments] for program, *arguments in steps)
    lines = (" ".join(map(_for_powershell, step)) for step in steps)
    powershell = "; ".join("& " + line if line.startswith(("'", '"')) else line for line in lines)
    cmd = " & ".join(" ".join(map(_for_cmd, step)) for step in steps)
    return Command(powershell, "" if cmd == powershell else cmd)


def r_text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def for_posix(word: str) -> str:
    return "~/" + shlex.quote(word[2:]) if word.startswith("~/") else shlex.quote(word)


def _for_powershell(word: str) -> str:
    if _BARE_ON_WINDOWS.fullmatch(word):
        return word
    home, rest = ("$HOME\\", word[2:]) if word.startswith(("~/", "~\\")) else ("", word)
    # It also takes the typographic quotes as quotes.
    return '"' + home + re.sub('([`$"\u201c-\u201e])', r"`\1", rest) + '"'


def _for_cmd(word: str) -> str:
    if _BARE_ON_WINDOWS.fullmatch(word):
        return word
    home, rest = ("%USERPROFILE%\\", word[2:]) if word.startswith(("~/", "~\\")) else ("", word)
    # A variable is expanded within quotes too, and a caret escapes only outside them.
    rest = re.sub("%", '"^%"', rest.replace('"', '""')) if rest.count("%") > 1 else rest.replace('"', '""')
    return f'"{home}{rest}"'
