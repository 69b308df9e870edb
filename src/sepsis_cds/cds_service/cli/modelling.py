"""Commands that work on files and models."""

from pathlib import Path

import click

from sepsis_cds.cds_service.cli import options
from sepsis_cds.cds_service.settings import load_settings


@click.command()
@click.argument("path", type=options.EXISTING)
@options.config
@click.option("--model", help="gbm, mstcl, challenge or a folder. [default: the served model]")
@click.option("--output", type=options.FILE, required=True, help="The CSV file to write.")
def score(path: Path, config: Path | None, model: str | None, output: Path) -> None:
    """Score every hour of every stay in a file, folder or zip."""
    from sepsis_cds.cds_service.connections import code_map
    from sepsis_cds.cds_service.inputs import read_input
    from sepsis_cds.models.score_table import write_scores
    from sepsis_cds.models.scoring import Scorer

    settings = load_settings(config, model=model)
    scorer = Scorer.load(settings.model, settings.severity_model)
    written = write_scores(read_input(path, code_map(settings)), scorer, output)
    click.echo(f"Wrote {written.hours} hours of {written.stays} stays to {output}.")


COMMANDS = (score,)
