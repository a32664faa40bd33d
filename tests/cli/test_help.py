import re
import shlex

import pytest
import typer

from histlike.cli.app import app
from histlike.cli.catalog import COMMANDS, JOBS

GROUP = typer.main.get_command(app)


@pytest.fixture(autouse=True)
def columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def test_the_help_has_one_line_for_each_command_under_its_job(histlike):
    sections = histlike("--help").stdout.split("\n\n")
    listed = {head.removesuffix(":"): rest for head, *rest in map(str.splitlines, sections)}
    for job, entries in JOBS.items():
        assert [line.split()[0] for line in listed[job]] == list(entries)
    assert sum(map(len, JOBS.values())) == len(COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_names_every_value_and_explains_every_option(histlike, name):
    command = GROUP.commands[name]
    for action, each in getattr(command, "commands", {"": command}).items():
        text = histlike(name, *action.split(), "--help").stdout
        assert not re.search(r"<\w+[\[>|]|\bNone\b|\bTrue\b|\bFalse\b", text)
        assert "--cite" in text
        for option in (option for option in each.params if not option.hidden):
            assert option.help or "ignored" in option.rich_help_panel
            named = option.metavar or option.type_descriptor.choices
            assert named or option.is_flag, option.name


@pytest.mark.parametrize("name", COMMANDS)
def test_the_examples_in_the_help_are_valid_usage(histlike, name):
    for example in COMMANDS[name].examples:
        assert f"\n  histlike {name} {example}\n" in histlike(name, "--help").stdout
        command, arguments = GROUP.commands[name], shlex.split(example)
        if hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        assert command.make_context(name, arguments).args == []
