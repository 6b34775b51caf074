"""The commands about models and devices."""

from __future__ import annotations

import json
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import click

from .flags import json_flag, revision_flag, usage_errors
from .printing import Progress, byte_size, print_table, say


@click.command()
@click.argument("source")
@click.option("-o", "--output", required=True, type=Path, help="The GGUF file to write.")
@click.option(
    "--dtype",
    default="f16",
    show_default=True,
    help="f32, f16, bf16, q8_0, q5_1, q5_0, q4_1, q4_0, or q6_k to q2_k.",
)
@revision_flag
def convert(source: str, output: Path, dtype: str, revision: str | None) -> None:
    """Write a model's encoder as a GGUF file.

    SOURCE is a hub id, a checkpoint folder or file, or a GGUF file.
    """
    from ..weights_tools.convert import convert_source
    from ..weights_tools.source import Source
    from ..weights_tools.storage_types import weight_type_named

    with usage_errors():
        weight_type_named(dtype)
        parsed = Source.parse(source, revision)
    with Progress("tensors") as progress:
        convert_source(parsed, output, dtype, progress)
    say(f"wrote {output} ({byte_size(output.stat().st_size)})")


@click.command()
@click.argument("model")
@revision_flag
@json_flag
def info(model: str, revision: str | None, as_json: bool) -> None:
    """Show a model's config, weight types, sizes and origin."""
    from ..weights_tools.cache import open_model
    from ..weights_tools.source import Source
    from ..weights_tools.summary import summarise

    with usage_errors():
        source = Source.parse(model, revision)
    with closing(open_model(source)) as opened:
        summary = summarise(opened)
    if as_json:
        click.echo(json.dumps(summary, indent=2))
        return
    print_table(
        [
            *((key, summary[key]) for key in ("file", "architecture", "format_version")),
            *summary["config"].items(),
            ("parameters", f"{summary['parameters']:,}"),
            ("size", byte_size(summary["bytes"])),
            *(
                (name, f"{part['tensors']} tensors, {byte_size(part['bytes'])}")
                for name, part in summary["types"].items()
            ),
            *((f"origin {key}", value) for key, value in summary["origin"].items()),
        ]
    )


@click.command()
@json_flag
def devices(as_json: bool) -> None:
    """List the devices, their memory, and which kernels each uses."""
    from ..engine.devices import devices as find_devices

    found = find_devices()
    if as_json:
        click.echo(json.dumps([asdict(device) for device in found], indent=2))
        return
    rows = [(d.name, d.description, byte_size(d.total_memory), d.lowering) for d in found]
    print_table([("device", "description", "memory", "lowering"), *rows])
