"""`--params-file`: the node's parameter file, for the commands that run the detector."""

import argparse
import logging
from pathlib import Path

from ovmono3d_core.io.parameters import from_parameter, read_parameter_file
from ovmono3d_core.settings import Settings

log = logging.getLogger(__name__)


def add_params_file(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--params-file", type=Path, help="the node's parameter file; options override it")


def apply_params_file(arguments: argparse.Namespace, *kinds: type[Settings]) -> None:
    """Fills in the settings of these kinds that no option gave, for `read_settings`."""
    if arguments.params_file is None:
        return
    values = read_parameter_file(arguments.params_file)
    fields = {name: field for kind in kinds for name, field in kind.model_fields.items()}
    unused = values.keys() - fields.keys()
    if "image_topic" in fields:  # a camera's own section, nested or as CAMERA.NAME
        unused = {
            name
            for name in unused
            if not isinstance(values[name], dict) and name.rpartition(".")[2] not in fields
        }
    if unused:
        log.warning("%s: this command does not use %.500s", arguments.params_file, ", ".join(sorted(unused)))
    for name in values.keys() & fields.keys():
        value = from_parameter(name, fields[name], values[name])
        vars(arguments).setdefault(name, tuple(value) if isinstance(value, list) else value)
