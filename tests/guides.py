"""The guides' own commands and files, so that a test walks what a reader would type."""

import re
import shlex

from tests.commands import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def steps(guide, *sizes):
    """Each command of the guide, less `hone`, with the words that make it small."""
    text = "".join(blocks(f"docs/guides/{guide}.md", "sh")).replace("\\\n", "")
    lines = [shlex.split(line)[1:] for line in text.splitlines()]
    return [[*line, *small] for line, small in zip(lines, sizes, strict=True)]
