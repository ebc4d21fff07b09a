"""Reads the commands of the manual, so that the test runs what a reader would type."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/operators/install.md"


def commands(heading: str) -> list[str]:
    """The blocks of shell between that heading and the next."""
    sections = re.split(r"^##+ (.*)\n", PAGE.read_text(), flags=re.MULTILINE)
    text = dict(zip(sections[1::2], sections[2::2]))[heading]
    return re.findall(r"^```sh\n(.*?)^```", text, flags=re.MULTILINE | re.DOTALL)
