import os
from functools import partial
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from flagger.cli import options
from flagger.config import Config, load_config
from flagger.daemon.signals import Signals
from flagger.servers.addresses import parse_address
lazy from flagger.cli.terminal import warn
lazy from flagger.daemon.main import RunMode, run
lazy from flagger.daemon.service import Service
lazy from flagger.judge.live import load_judge
lazy from flagger.sinks.endpoints import sender
lazy from flagger.sources.imap.account import accounts, settings_for


def _address(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    address = parse_address(text) if text else None
    return Path(os.path.expanduser(address)) if isinstance(address, str) else text


@click.command("run")
@click.option("--inbox", type=options.PATH, metavar="DIR", help="A plain folder or a Maildir.")
@click.option("--stdin", is_flag=True, help="Read lines from stdin in place of an inbox.")
@click.option(
    "--follow",
    multiple=True,
    callback=lambda _context, _option, paths: tuple(map(os.path.abspath, paths)),
    metavar="FILE",
    help="Read the lines of a growing file, across rotation and restarts. Repeatable.",
)
@click.option("--no-inbox", is_flag=True, help="Only answer --spamd, --milter and --http.")
@click.option("--queues", type=options.PATH, metavar="DIR", help="Where messages go.")
@click.option("--once", is_flag=True, help="Drain what is there, then exit.")
@click.option("--format", type=click.Choice(options.LINE_FORMATS), help="What a line is.")
@click.option("--dry-run", is_flag=True, help="Log each verdict, and move nothing.")
@click.option("--check", is_flag=True, help="Load the config, rules and model, then exit.")
@click.option(
    "--spamd",
    callback=_address,
    metavar="ADDRESS",
    help="Answer spamc and mail servers on this port, host:port or Unix socket.",
)
@click.option(
    "--milter", callback=_address, metavar="ADDRESS", help="Answer Postfix or Sendmail as a milter."
)
@click.option(
    *("--imap", "urls"),
    multiple=True,
    metavar="URL",
    help="Move new spam to Junk in this account: imaps://LOGIN@HOST. Repeatable.",
)
@options.imap_account
@click.option("--imap-backlog", is_flag=True, help="Also sort the mail from before the first run.")
@click.option(
    "--notify", multiple=True, metavar="URL", help="Tell it of labels and bursts. Repeatable."
)
@click.option("--allow-tell", is_flag=True, default=None, help="Let spamc teach.")
@click.option(
    "--http",
    callback=_address,
    metavar="ADDRESS",
    help="Serve the API, the metrics and the review page.",
)
@click.option(
    "--cursor-file",
    type=options.PATH,
    metavar="FILE",
    help="Store the journal's cursor here after each delivery.",
)
@options.broker
@options.suppress_repeats
@options.text_fields
@options.common
def command(
    stdin: bool,
    no_inbox: bool,
    once: bool,
    dry_run: bool,
    check: bool,
    cursor_file: Path | None,
    urls: tuple[str, ...],
    config: Path | None,
    **flags: Any,
) -> None:
    """Route each message from an inbox, a mailbox, a stream or a broker, and answer clients."""
    sources = stdin, no_inbox, flags["inbox"], flags["redis"], urls, (follow := flags["follow"])
    if sum(map(bool, sources)) > 1:
        raise click.UsageError(
            "give one of --inbox, --imap, --stdin, --follow, --redis, --no-inbox"
        )
    if dry_run and flags["redis"]:
        raise click.UsageError("--dry-run goes with an inbox, --imap, --stdin or --follow")
    if not stdin and (cursor_file or (flags["suppress_repeats"] and not follow)):
        raise click.UsageError("--cursor-file and --suppress-repeats go with --stdin")
    if (once or dry_run) and (no_inbox or flags["spamd"] or flags["milter"] or flags["http"]):
        raise click.UsageError("--once and --dry-run answer no clients")
    read_config = partial(_with_accounts, config, urls, options.take_imap_flags(flags), flags)
    if check:
        load_judge(loaded := read_config(), warn)
        for url in loaded.settings.notify:
            sender(url)
        return
    signals = Signals()  # before the slow imports, so that an early SIGHUP is not fatal
    mode = RunMode(
        stdin, bool(flags["inbox"]), bool(urls), bool(follow), no_inbox, once, cursor_file
    )
    run(Service(read_config, signals, dry_run), mode)


def _with_accounts(
    file: Path | None, urls: tuple[str, ...], changes: dict[str, Any], flags: dict[str, Any]
) -> Config:
    config = load_config(file, **flags)
    if not (urls or config.settings.imap):
        if changes:
            raise click.UsageError("the flags that start with --imap- go with an IMAP account")
        return config
    listed = [replace(settings_for(config, url), url=url) for url in urls] or config.settings.imap
    imap = tuple(replace(each, **changes) for each in listed)
    accounts(config := Config(replace(config.settings, imap=imap), config.file))  # to check them
    return config
