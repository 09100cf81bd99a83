"""The manual's commands are run, and its references are compared with the code."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import click
import msgspec
import pytest
import yaml
from endpoint import Endpoint
from support import LABELLED, ROOT, SAMPLES, flagger, free_port, maildir, queued, wait_until

from flagger import cli
from flagger.config import Settings
from flagger.recipes import RECIPES, Classifier, Features

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def blocks(page, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def table(page, first_heading):
    """The cells of each row, without their backticks."""
    rows = (ROOT / page).read_text().split(f"\n| {first_heading} |")[1].split("\n\n")[0]
    return [[cell.strip(" `") for cell in row.split("|")[1:-1]] for row in rows.splitlines()[2:]]


@pytest.fixture
def shell():
    """Runs commands as in a clone, and in the end stops what they left in the background."""
    Path("data").symlink_to(ROOT / "data")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    groups = []

    def run(commands):
        output = Path(f"output-{len(groups)}")
        with output.open("wb") as file:
            command = ["bash", "-o", "pipefail", "-ec", commands]
            process = subprocess.Popen(command, stdout=file, env=environment, process_group=0)
        groups.append(process.pid)
        assert process.wait(200) == 0
        return output.read_text()

    yield run
    for group in groups:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)


def test_the_readme(shell):
    assert '{"verdict":"spam"' in shell(blocks("README.md")[1])
    assert Path("site/state/model.npz").exists()
    assert queued("site/queues", "spam")


def test_the_api_page():
    subprocess.run([sys.executable, "-c", "".join(blocks("docs/api.md", "python"))], check=True)
    assert Path("model.npz").exists()


def test_the_moderation_guide(shell):
    page = "docs/moderation.md"
    config = blocks(page, "yaml")[0] + "rules: [{name: all, match: ., verdict: flagged}]"
    Path("config.yaml").write_text(config)
    shell(*blocks(page))
    consumed = subprocess.check_output([sys.executable, "-c", *blocks(page, "python")])
    assert len(consumed.splitlines()) == 8
    assert queued() == []


def a_users_mail():
    box, junk = maildir("Maildir"), maildir("Maildir/.Junk")
    for folder, names in (box, "list trip weekend cafe"), (junk, "lottery pills stock replica"):
        for name in names.split():
            shutil.copy(next(SAMPLES.glob(f"mail-{name}*")), folder / "cur")
    shutil.copy(SAMPLES / "mail-meeting-notes-attachment.eml", box / "new")


def test_the_mail_guide_up_to_its_system_changes(shell):
    a_users_mail()
    output = shell("".join(blocks("docs/mail.md")[1:4]).replace("/var/vmail/ann/", ""))
    assert "towards spam:" in output
    assert "X-Flagger-Verdict: spam" in output
    assert len(os.listdir("Maildir/new")) == 1


def test_the_log_guide(shell):
    usual = "Mar  3 10:00:{0:02} web sshd[{0}]: Accepted key from 10.0.0.{0}\n"
    Path("app.log").write_text("".join(map(usual.format, range(50))))
    with Endpoint() as endpoint:
        first_alert = blocks("docs/logs.md")[0].partition("\n")[2]
        shell(first_alert.replace("https://alerts.example.org/hook", endpoint.url))
        assert wait_until(lambda: endpoint.taken)[0]["records"][0]["text"] == "FATAL this is a test"
    alert = "Mar  4 11:00:00 web kernel: fatal error on the disk\n"
    Path("syslog").write_text(usual.format(55) + alert)
    Path("journal").write_text('{"MESSAGE": "disk failed", "PRIORITY": "3"}\n' * 3)
    commands = blocks("docs/logs.md")[1].replace("tail -F /var/log/", "cat ")
    lines = shell("journalctl() { cat journal; }\n" + commands).splitlines(keepends=True)
    assert lines[-3] == alert
    assert [json.loads(line).get("repeats") for line in lines[-2:]] == [None, 2]


def test_the_corrections_page(shell):
    shutil.copy(SAMPLES / "mail-trip-photos.eml", maildir("queues/unsure") / "new/some.eml")
    Path("config.yaml").write_text(*blocks("docs/corrections.md", "yaml"))
    shell(*blocks("docs/corrections.md"))
    assert "(correction)" in shell("flagger check queues/unsure/new")
    output = shell("flagger filter <<< $'See you at the prize draw\\nyour seed phrase'")
    assert ("correction" in output, '"rule":"wallets"' in output) == (False, True)


def test_the_training_page(shell):
    a_users_mail()
    for name in "labelled.csv", "held-back.csv":
        shutil.copy(LABELLED, name)
    from_a_table, from_mail, again = blocks("docs/training.md")[0].splitlines()
    shell(f"{from_a_table}\n{blocks('docs/training.md')[1]}\nrm -r state\n{from_mail}\n{again}")
    assert "<svg" in Path("report.html").read_text()


def test_the_recipes_page(shell):
    shutil.copy(LABELLED, "labelled.csv")
    assert "counts-nb" in shell(*blocks("docs/recipes.md"))


@needs("spamc")
def test_the_spamd_page(shell):
    flagger("filter", stdin=b"compiles the kernel, which spamc would not wait for")
    assert "X-Spam-Flag: YES" in shell(
        blocks("docs/mail-servers.md")[0].replace("1783", str(free_port()))
    )


@needs("curl")
def test_the_http_page(shell):
    output = shell(blocks("docs/http.md")[0].replace("8080", str(free_port())))
    assert output.count('"verdict":') == 4
    assert "(correction)" in shell("flagger check <(echo -n See you at the prize draw)")


@needs("redis-server", "redis-cli")
def test_the_workers_page(shell):
    port = free_port()
    shell(f"redis-server --bind 127.0.0.1 --port {port} --save '' &")
    wait_until(lambda: shell(f"redis-cli -p {port} ping || true") == "PONG\n")
    commands = blocks("docs/workers.md")[0].replace("redis-cli", f"redis-cli -p {port}")
    assert '{"verdict":"spam"' in shell(commands.replace("localhost", f"127.0.0.1:{port}"))


def test_commands_that_change_the_system_name_real_files_and_flags():
    text = "".join(block for page in PAGES for block in blocks(page)).replace("\\\n", "")
    files = re.findall(r"\b(?:deploy|benchmarks|tests)/\S+", text)
    calls = re.findall(r"^(?:/opt/flagger/bin/)?flagger ([^|<&#\n]*)", text, re.MULTILINE)
    assert files and calls
    assert [name for name in files if not any(ROOT.glob(name))] == []
    for name, *arguments in map(shlex.split, calls):
        cli.flagger.commands[name].make_context(name, arguments)


def test_links_lead_to_a_file_and_a_heading():
    def exists(page, path, anchor):
        target = page.parent / path if path else page
        if not anchor:
            return target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
        return anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]

    link = re.compile(r"\]\((?!http)([^)#]*)#?([^)]*)\)")
    links = [(page, *found) for page in PAGES for found in link.findall(page.read_text())]
    assert [found for found in links if not exists(*found)] == []
    assert {page.parent / path for page, path, _ in links if page == PAGES[0]} >= set(PAGES[1:])


def test_the_config_reference_has_each_setting_with_its_default_and_flag():
    defaults = {}
    for name, value in json.loads(msgspec.json.encode(Settings())).items():
        is_section = isinstance(value, dict) and value
        defaults |= {f"{name}.{k}": v for k, v in value.items()} if is_section else {name: value}
    rows = table("docs/configuration.md", "Setting")
    assert {name: yaml.safe_load(default) for name, default, *_ in rows} == defaults
    flags = {
        parameter.name.replace("renames", "labels"): parameter.opts
        for command in cli.flagger.commands.values()
        for parameter in command.params
        if isinstance(parameter, click.Option)
    }
    for name, _, flag, _ in rows:
        assert flag in flags.get(name.removeprefix("training."), [""]), name


def test_the_references_have_each_command_recipe_and_recipe_setting():
    def named(page, heading):
        return set(re.findall(r"[\w-]+", " ".join(row[0] for row in table(page, heading))))

    assert named("docs/commands.md", "Command") >= cli.flagger.commands.keys()
    assert named("docs/recipes.md", "Recipe") == RECIPES.keys()
    assert named("docs/recipes.md", "`features`") == set(Features.__struct_fields__)
    assert named("docs/recipes.md", "`classifier`") == set(Classifier.__struct_fields__)
