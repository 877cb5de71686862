"""normcheck init"""

import argparse
import shlex
from pathlib import Path

import jinja2

from normcheck._cli import refuse

_TEMPLATE = Path(__file__).parent.parent / "templates" / "candidate.py.jinja"


def main(arguments: argparse.Namespace) -> int:
    template = jinja2.Template(_TEMPLATE.read_text(), trim_blocks=True, keep_trailing_newline=True)
    source = template.render(framework=arguments.framework)
    arguments.file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with arguments.file.open("x") as file:
            file.write(source)
    except FileExistsError:
        return refuse(f"{arguments.file} exists already, and is left as it is. Choose another name")
    device = " --device gpu" if arguments.framework == "cupy" else ""
    print(f"Wrote {arguments.file}. Put your kernel in it, then:")
    print(f"  normcheck run {shlex.quote(str(arguments.file))}{device}")
    return 0
