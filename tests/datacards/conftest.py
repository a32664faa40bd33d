import textwrap

import pytest

import histlike as hl

HEADER = """\
bin a b
observation 12 30
bin     a   a   b   b
process sig bkg sig bkg
process 0   1   0   1
rate    3   10  1   25
"""


@pytest.fixture
def card(tmp_path, monkeypatch):
    """Write a card in the working directory. By default the text follows `HEADER`, at line 7."""
    monkeypatch.chdir(tmp_path)

    def write(body="", header=HEADER, name="card.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(header) + textwrap.dedent(body))
        return name

    return write


@pytest.fixture
def faults():
    """Return the lines of the error that loading raises, without the first."""

    def load(*arguments, **options):
        with pytest.raises(hl.WorkspaceError) as caught:
            hl.load(*arguments, **options)
        return [line.strip() for line in str(caught.value).split("\n")[1:]]

    return load
