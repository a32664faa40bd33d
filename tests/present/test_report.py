import hashlib
import json
import shutil

import helpers as h
import pytest
from typer.testing import CliRunner

import histlike as hl
from histlike.cli.app import app

COUNTING = h.EXAMPLES / "counting.json"
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def written(hostile, tmp_path_factory):
    file = tmp_path_factory.mktemp("report") / "report.html"
    side_file = {"title": "</title><b>&amp; 測定"}
    return file, hl.report(hl.load(hostile[1], side_file=side_file), file)


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        pytest.skip("there is no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=OFFLINE)


@pytest.fixture
def page(browser, written):
    page, complaints, requests = browser.new_page(offline=True), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(written[0].as_uri())
    yield page
    page.close()
    assert complaints == []
    assert [url for url in requests if not url.startswith("data:")] == [written[0].as_uri()]


def column(table, number):
    return table.locator(f"tbody tr:visible td:nth-child({number})").all_text_contents()


def test_the_page_opens_with_the_result_and_names_stay_text(page, written, hostile):
    names, document = hostile
    assert page.title() == page.inner_text("h1") == "</title><b>&amp; 測定"
    assert page.inner_text("#result dt") == names["poi"]
    best = hl.fit(hl.load(document).model())[names["poi"]]
    assert page.inner_text("#result dd").startswith(f"{best:.2f} +")
    assert page.locator("#attention li").all_text_contents() == list(written[1].warnings)
    assert all(name in page.inner_text("main") for name in names.values())
    assert page.evaluate("[window.broken, document.scripts.length]") == [None, 1]
    widths = page.evaluate("Array.from(document.images, (image) => image.naturalWidth)")
    assert len(widths) == 11
    assert min(widths) > 300
    text = json.dumps(document, sort_keys=True, ensure_ascii=False)
    assert page.inner_text("#digest") == hashlib.sha256(text.encode()).hexdigest()
    assert f"histlike {hl.__version__}" in page.inner_text("footer")


def test_tables_sort_by_number_and_by_name(page, written):
    table, impacts = page.locator("table").first, written[1].impacts.impacts
    rising = [impact.name for impact in sorted(impacts, key=lambda impact: impact.postfit_up)]
    table.get_by_text("parameter", exact=True).click()
    assert column(table, 1)[1:] == ["shape2", "shape10"]
    assert column(table, 1) != rising
    table.get_by_text("post-fit up").click()
    assert column(table, 1) == rising
    table.get_by_text("post-fit up").press("Enter")
    assert column(table, 1) == rising[::-1]


def test_searching_filters_every_table_and_can_be_undone(page, hostile):
    rows, table = page.locator("tbody tr:visible"), page.locator("table").first
    before = rows.count()
    page.fill("#search", r"$\ALPHA$")
    assert column(table, 1) == [hostile[0]["systematic"]]
    assert page.inner_text("output") == "1 of 3 rows"
    assert all("alpha" in text for text in rows.all_text_contents())
    assert page.locator("details tbody tr:visible").count() >= 3
    page.fill("#search", "no such thing")
    assert rows.count() == 0
    assert page.is_visible("#nothing")
    page.fill("#search", "")
    assert rows.count() == before


def test_a_part_without_an_answer_is_a_note(tmp_path):
    result = hl.report(h.CASES / "limit-with-no-signal.json", tmp_path / "a.html")
    assert result.limit is None
    assert result.notes["limit"] in result.warnings
    assert "There is no limit on" in (tmp_path / "a.html").read_text(encoding="utf-8")
    assert result.to_json()["limit"] is None
    assert result.to_json()["yields"] == result.yields.to_json()


def test_a_background_only_workspace_has_a_report(tmp_path):
    sample = h.sample("top", [50, 50, 50], h.normfactor("k"), h.normsys("JES", 1.1, 0.9))
    result = hl.report(h.workspace(h.channel("CR", [20, 50, 110], sample)), tmp_path / "a.html")
    assert result.impacts is None
    assert result.warnings[0].startswith("The model fits the data poorly")
    assert "background-only" in result.warnings[1]
    assert "1.20 ± 0.15" in repr(result)  # √(1/180 + 0.1²) of 180/150


def test_blinded_data_change_nothing_but_the_digest(tmp_path):
    def page(counts):
        document = h.read(h.EXAMPLES / "control_region.json")
        next(o for o in document["observations"] if o["name"] == "SR")["data"] = counts
        workspace = hl.load(document, side_file={"channels": {"SR": {"blind": True}}})
        result = hl.report(workspace, tmp_path / "a.html")
        assert result.limit.observed is None
        assert "unblinded data alone" in result.warnings[0]
        return (tmp_path / "a.html").read_text(encoding="utf-8").replace(workspace.digest(), "")

    assert page([1, 2, 3]) == page([900, 50, 0])


def test_the_command_says_when_the_data_are_asimov(tmp_path):
    run = CliRunner().invoke(
        app,
        ["report", str(COUNTING), "--asimov", "--title", "Mine", "-o", str(tmp_path / "a.html")],
    )
    assert run.exit_code == 0
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert "<h1>Mine</h1>" in page
    assert "<li>Every result is for the pre-fit Asimov data" in page


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        ("a.json", {}, r"End its name in \.html"),
        ("nowhere/a.html", {}, "no folder"),
        ("a.html", {"poi": "nu"}, "no parameter 'nu'"),
        ("a.html", {"fixed": ["nu"]}, "no parameter 'nu'"),
        ("a.html", {"workers": 0}, "workers is 0"),
    ],
)
def test_mistakes_are_errors_and_not_notes(tmp_path, file, options, message):
    with pytest.raises(hl.HistlikeError, match=message):
        hl.report(COUNTING, tmp_path / file, **options)
    assert not list(tmp_path.iterdir())
