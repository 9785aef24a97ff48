"""`ovmono3d bag correct`: corrections in a COCO file, carried over to the set that `bag label` wrote."""

import argparse
from pathlib import Path

from ovmono3d_core.cli.options import add_overwrite, claim_outputs
from ovmono3d_core.training.labelling.corrections import corrected
from ovmono3d_core.training.labelling.writing import CORRECTED, write_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("labels", type=Path, help="the folder that `bag label` wrote")
    parser.add_argument("coco", type=Path, help="its corrected boxes, exported as COCO")
    add_overwrite(parser)


def run(arguments: argparse.Namespace) -> None:
    document, changes = corrected(arguments.labels, arguments.coco)
    claim_outputs(arguments, output := arguments.labels / CORRECTED, inputs=[arguments.coco])
    write_json(output, document)
    print(f"Wrote {output}: {', '.join(f'{count} {change}' for change, count in changes.items() if count)}")
