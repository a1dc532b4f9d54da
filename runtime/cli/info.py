"""`weebill info` shows the version, the instruction set and the thread count."""

import argparse
import json

from .. import info
from . import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print it as JSON")


def main(options: argparse.Namespace) -> None:
    facts = info()
    if options.json:
        print(json.dumps(facts, indent=1))
        return
    rows = [
        ("weebill", facts["version"]),
        ("instruction set", f"{facts['isa']} (this CPU runs {', '.join(facts['isas'])})"),
        ("threads", f"{facts['threads']} ({facts['threads_reason']})"),
        ("OpenMP", "yes" if facts["openmp"] else "no"),
    ]
    common.print_table(rows, "<<")
