"""normcheck report"""

import argparse

from normcheck._cli import refuse
from normcheck.reports._folder import redraw
from normcheck.reports._record import RecordError


def main(arguments: argparse.Namespace) -> int:
    try:
        print(redraw(arguments.folder))
    except RecordError as error:
        return refuse(error)
    return 0
