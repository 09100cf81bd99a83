import sys
from pathlib import Path
from typing import Any

import click

from flagger.cli import options
from flagger.cli.terminal import warn
from flagger.config import load_config
from flagger.errors import FlaggerError, TryAgain, describe
lazy from flagger.daemon.filtering import filter_lines
lazy from flagger.disk import write_all
lazy from flagger.judge.live import load_judge
lazy from flagger.judge.marks import pass_through, recipient
lazy from flagger.judge.sampling import sampler_for


@click.command("filter")
@click.option(
    "--format", type=click.Choice([*options.LINE_FORMATS, "mail"]), help="Default: lines."
)
@click.option("--only", multiple=True, metavar="VERDICT", help="Print just these input lines.")
@click.option("--user", metavar="NAME", help="With --format mail, apply this user's corrections.")
@options.suppress_repeats
@options.text_fields
@options.common
def command(
    format: str | None,
    only: tuple[str, ...],
    user: str | None,
    config: Path | None,
    model: Path | None,
    **flags: Any,
) -> None:
    """Write a verdict record for each line of stdin, or mark one mail."""
    if format != "mail" and user is not None:
        raise click.UsageError("--user goes with --format mail")
    if format != "mail":
        loaded = load_config(config, model=model, format=format, **flags)
        filter_lines(loaded, only, warn)
    elif only:
        raise click.UsageError("--only works on lines; --format mail passes every mail through")
    else:
        _filter_mail(config, model, user)


def _filter_mail(config: Path | None, model: Path | None, user: str | None) -> None:

    try:
        loaded = load_config(config, model=model)
        judge = load_judge(loaded, warn, sampler_for(loaded, warn))
        for piece in pass_through(judge, sys.stdin.buffer, recipient(user, warn)):
            write_all(sys.stdout.fileno(), piece)
    except (FlaggerError, OSError) as error:
        # On any other exit code a mail server would bounce the mail.
        raise TryAgain(describe(error)) from None
    except Exception as error:
        # Only the type is named, since the error's own words may quote the mail.
        raise TryAgain(f"an unforeseen {type(error).__name__}; the mail is not lost") from None
