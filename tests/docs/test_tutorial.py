"""Follows the tutorial as a reader would: saves its files, and types its commands into one shell."""

import doctest
import re
import shlex
import subprocess

import pytest

from tests.docs.pages import TUTORIAL, readers_environment, snippets_of

_FILE = re.compile(r"(?:([Ss]ave) this as|Add this to the end of) `([^`]+)`:$")
_COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_SECONDS_OR_SIZE = re.compile(r"\b[\d.,]+ (?:s|B|KiB)\b")
# Lines such as "writing 2 file(s)", which a terminal shows in a status line that disappears.
_PROGRESS = re.compile(r"^  \w+ing\b.*\n", re.MULTILINE)
_END = "end of command, status "


def steps():
    """Each shell command, and the output that the page shows for it."""
    for snippet in snippets_of(TUTORIAL):
        if snippet.language == "console":
            yield from _COMMAND.findall(snippet.text)
            continue
        file = _FILE.search(snippet.lead_in)
        assert file, f"{snippet.place}: the text before this block does not say where to save it"
        path, redirection = shlex.quote(file[2]), ">" if file[1] else ">>"
        yield f'mkdir -p "$(dirname {path})" && printf %s {shlex.quote(snippet.text)} {redirection} {path}', ""


def follow(commands, folder):
    """The output and exit status of each command. The next command sees that status as $?."""
    script = "".join(f'{command}\nstatus=$?; echo "{_END}$status"; (exit $status)\n' for command in commands)
    done = subprocess.run(
        ["bash", "-c", f"exec 2>&1\n{script}"],
        cwd=folder,
        env=readers_environment(folder),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    return re.findall(rf"(?s)(.*?){_END}(\d+)\n", done.stdout)


def looks_like(shown, printed):
    shown, printed = (_SECONDS_OR_SIZE.sub("N", text) for text in (shown, _PROGRESS.sub("", printed)))
    return doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)


@pytest.mark.jvm
@pytest.mark.platform
def test_every_command_prints_what_the_tutorial_shows(tmp_path):
    commands, outputs = zip(*steps(), strict=True)
    results = follow(commands, tmp_path)
    differences = [
        f"$ {command}\n{printed}(exit status {status}), but the tutorial shows:\n{shown}"
        for command, shown, (printed, status) in zip(commands, outputs, results, strict=True)
        if not looks_like(shown, printed) or (status != "0") != ("FAILED" in shown)
    ]
    assert not differences, "\n".join(differences)
