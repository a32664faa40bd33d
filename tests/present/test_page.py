"""The report in a browser, used as a reviewer would."""

import csv
import hashlib
import io
import json
import re
import shutil
import subprocess
from urllib.parse import quote
from xml.etree import ElementTree

import helpers as h
import numpy as np
import pytest

import histlike as hl
from histlike.present.latex import latex
from histlike.present.page.values import table_data
from histlike.present.table import Estimate, Number, Table, by_uncertainty

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
N_BINS, PHONE = 17, 390
# What a script writes when it meets a value that it did not expect.
BROKEN = r"/.{0,40}(NaN|undefined|\[object|Infinity|>null).{0,20}/"


def reviewed_workspace():
    """JES is 10% on the 10,000 events of CR, so the data constrain it. `lopsided` is one-sided."""
    top, fakes = np.linspace(2000, 400, N_BINS), np.full(N_BINS, 90.0)
    signal = np.linspace(0, 60, N_BINS)
    small = [
        h.normsys(f"small_{n}", 1 + n / 9000 * (-1) ** n, 1 - n / 9000 * (-1) ** n)
        for n in range(1, 36)
    ]
    return h.workspace(
        h.channel("CR", [10150], h.sample("top", [10000], h.normsys("JES", 1.1, 0.9))),
        h.channel(
            "SR_AllBDT",
            np.round(1.01 * top + fakes + signal).tolist(),
            h.sample("signal", signal.tolist(), h.normfactor("mu")),
            h.sample("top", top.tolist(), h.normsys("JES", 1.05, 0.95), *small),
            h.sample(
                "Wjets",
                fakes.tolist(),
                h.histosys(
                    "lopsided", (fakes + signal / 2).tolist(), (fakes + signal / 4).tolist()
                ),
            ),
        ),
    )


SIDE_FILE = {
    "channels": {"SR_AllBDT": {"label": "Four tops", "role": "signal", "axis": "m_{T}(#mu)"}},
    "samples": {"Wjets": {"label": "W+jets"}},
    "parameters": {"JES": "Jet energy scale"},
}


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    file = tmp_path_factory.mktemp("page") / "report.html"
    workspace = hl.load(reviewed_workspace(), side_file=SIDE_FILE)
    return file, hl.report(workspace, file, compare={"no JES": {"fixed": ["JES"]}}, workers=1)


@pytest.fixture(scope="module")
def tab():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        pytest.skip("there is no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=OFFLINE)
        yield browser.new_page(offline=True, permissions=["clipboard-read"])


@pytest.fixture
def visit(tab):
    """Return a function that opens a file. No page may log anything, or ask for another file."""
    complaints, requests, opened = [], [], set()
    listeners = {
        "console": lambda message: complaints.append(message.text),
        "pageerror": lambda error: complaints.append(error.stack),
        "request": lambda request: requests.append(request.url),
    }

    def open_file(file, place="", width=1280):
        opened.add(file.as_uri())
        tab.goto("about:blank")
        tab.set_viewport_size({"width": width, "height": 700})
        tab.goto(file.as_uri() + (place and f"#{place}"))
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_file
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert complaints == []
    assert {url for url in requests if not url.startswith(("data:", "blob:"))} == opened


def table(page, title, root="#views"):
    return page.locator(f"{root} .table", has=page.locator("h4", has_text=title)).first


def rows(block):
    return block.locator("tbody tr, tfoot tr").evaluate_all(
        "(rows) => rows.map((row) => Array.from(row.cells, (cell) => cell.textContent))"
    )


def by_name(block):
    return {name: cells for name, *cells in rows(block)}


def numbers(text):
    return [float(each) for each in text.replace("−", "-").split("±")]


def figures(page, root="#views"):
    return page.locator(f"{root} figure").evaluate_all("(all) => all.map((each) => each.ariaLabel)")


def downloaded(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.path().read_text(encoding="utf-8")


def copied(page, block, label):
    block.get_by_role("button", name=label).click()
    return page.evaluate("navigator.clipboard.readText()")


def test_a_flagged_parameter_has_all_its_evidence_in_one_view(visit, reviewed):
    file, result = reviewed
    page = visit(file)
    page.locator("#attention a", has_text="narrows 'JES'").click()
    assert "leave-one-out WORKSPACE --over regions --poi JES" in page.inner_text(".advice")
    page.get_by_role("link", name="Jet energy scale").first.click()
    assert page.inner_text("#views h2").split("JES") == ["Jet energy scale", "over-constrained"]
    shown = page.locator("#views .cards dt + dd").all_text_contents()
    fitted, impact = result.pulls["JES"], result.impacts["JES"]
    assert numbers(shown[0]) + numbers(shown[1]) == pytest.approx(
        [fitted.pull, fitted.constraint], abs=0.005
    )
    assert numbers(shown[2].split("/")[0]) == pytest.approx([impact.postfit_up], abs=0.001)
    # 10% of 10,000 events is 10σ.
    assert by_name(table(page, "Where"))["CR"] == ["top", "10.00", "+10.00", "−10.00", "normsys"]
    assert "acts most on CR" in page.inner_text("#views")
    assert {"Jet energy scale: total in CR", "Jet energy scale: top in Four tops"} < {
        *figures(page)
    }
    others = {name: x for name, x in result.correlations["JES"].items() if name != "JES"}
    strongest = max(others, key=lambda name: abs(others[name]))
    assert rows(table(page, "correlations"))[0][0] == strongest


def test_a_finding_leads_to_its_template_and_back(visit, reviewed):
    page = visit(reviewed[0])
    page.locator("#attention a", has_text="One-sided variations").click()
    assert figures(page)[0] == "lopsided: W+jets in Four tops"
    assert rows(table(page, "One-sided"))[0][:3] == ["lopsided", "Four tops", "W+jets"]
    table(page, "One-sided").get_by_role("link", name="Four tops").click()
    assert figures(page)[:2] == ["Four tops, pre-fit", "Four tops, post-fit"]
    page.reload()
    assert page.inner_text("#views h2").startswith("Four tops")
    page.go_back()
    page.go_back()
    assert page.is_visible("#attention")
    assert "no such view" in visit(reviewed[0], "parameter/%E0%A").inner_text("#views")


def test_several_minima_have_a_table(visit, tmp_path):
    # Either side of `a` adds 20 a², and the data have 45 events more than the nominal.
    bump = h.histosys("a", [1020, 1000], [1020.5, 1000])
    samples = h.sample("s", [0, 50], h.normfactor("mu")), h.sample("b", [1000, 1000], bump)
    document = h.workspace(h.channel("SR", [1200, 1050], *samples))
    result = hl.report(document, tmp_path / "a.html", workers=1)
    page = visit(tmp_path / "a.html")
    page.locator("#attention a", has_text="several minima").click()
    best, other = (numbers(cell)[0] for cell in by_name(table(page, "The minima"))["a"])
    assert best < -1 < 1 < other
    model = hl.load(document).model()
    gap = hl.fit(model, fixed={"a": other}).twice_nll - result.fit.twice_nll
    assert numbers(rows(table(page, "The minima"))[-1][2]) == pytest.approx([gap], abs=0.02)
    assert figures(page) == ["Profile of a"]


@pytest.mark.parametrize("query", ["sr_allbdt", "four TOPS"])
def test_a_search_shows_a_region_and_keeps_the_place(visit, reviewed, query):
    page = visit(reviewed[0], "impacts")
    page.get_by_text("Impacts from the covariance").click()
    page.evaluate("scrollTo(0, 900)")
    page.keyboard.press("/")
    page.keyboard.insert_text(query)
    yields = by_name(page.get_by_text("Search:").wait_for() or table(page, "Yields in Four tops"))
    before, after = (each.bounding_box() for each in page.locator("#views figure").all()[:2])
    assert figures(page)[:2] == ["Four tops, pre-fit", "Four tops, post-fit"]
    assert before["y"] == after["y"]
    total = reviewed[1].yields["SR_AllBDT"].postfit.total
    assert numbers(yields["total"][1]) == pytest.approx([total.sum, total.sum_uncertainty], abs=5)
    assert numbers(yields["W+jets"][0])[0] == 90 * N_BINS
    page.fill("#search", "")
    page.get_by_text("What drives").wait_for()
    assert page.evaluate("scrollY") == 900
    assert page.locator("#views details[open]").count() == 1


def test_a_search_finds_labels_and_the_rows_of_other_tables(visit, reviewed):
    page = visit(reviewed[0])
    for query, title in ("W+jets", "Yields of W+jets"), ("median", "Upper"), ("energy", "Matching"):
        page.fill("#search", query)
        table(page, title).wait_for()
    table(page, "Matching").get_by_role("link").click()
    assert page.input_value("#search") == ""
    page.go_back()
    assert page.input_value("#search") == "energy"
    page.fill("#search", "no such thing")
    page.wait_for_selector("#nothing")


def test_impacts_sort_by_size_and_back_to_the_ranking(visit, reviewed):
    block = table(visit(reviewed[0], "impacts"), "by refits")
    block.get_by_text("Show all 37 rows").click()
    ranking, changes = rows(block), []
    assert [row[0] for row in ranking if "small" in row[0]] == [
        each.name for each in reviewed[1].impacts.impacts if "small" in each.name
    ]
    for _ in range(3):
        block.get_by_role("button", name="post-fit up").click()
        changes.append([numbers(row[1])[0] for row in rows(block)])
    assert changes[0] == sorted(changes[0], key=abs, reverse=True) != changes[1]
    assert changes[1] == sorted(changes[0], reverse=True) == changes[2][::-1]
    block.get_by_role("button", name="post-fit up").press("Enter")
    assert rows(block) == ranking
    block.get_by_role("button", name="parameter").click()
    assert [row[0] for row in rows(block)][2:] == [f"small_{n}" for n in range(1, 36)]
    block.get_by_text("Original order").click()
    assert rows(block) == ranking
    block.get_by_placeholder("Filter").fill("jes")
    assert [row[0] for row in rows(block)] == ["Jet energy scale"]


def test_tables_are_copied_whole_and_plots_saved_one_by_one(visit, reviewed):
    page = visit(reviewed[0], "impacts")
    lines = copied(page, table(page, "by refits"), "Copy").splitlines()
    assert lines[0].split("\t")[:2] == ["parameter", "post-fit up"]
    assert len(lines) == 1 + 37  # also the rows that are not shown yet

    page = visit(reviewed[0], "region/SR_AllBDT")
    text = downloaded(page, table(page, "Yields in").get_by_role("button", name="CSV"))
    saved = {row["sample"]: row for row in csv.DictReader(io.StringIO(text))}
    assert list(saved) == ["top", "W+jets", "signal", "total background", "total", "data"]
    assert (saved["top"]["pre-fit"], saved["top"]["pre-fit uncertainty"]) == ("20400", "1100")
    drawing = ElementTree.fromstring(downloaded(page, page.get_by_role("button", name="SVG").first))
    assert {"Four tops, pre-fit", "W+jets", "T", "(μ)"} < set(drawing.itertext())
    assert drawing.find(".//{*}pattern").get("id") == "hatch"


def test_the_page_rounds_as_the_tables_do(visit, reviewed):
    random = np.random.default_rng(1)
    sigmas = 10 ** random.uniform(-9, 9, 2000)
    values = sigmas * random.normal(size=2000) * 10 ** random.uniform(-3, 4, 2000)
    ties = [(0.125, 0.5), (-0.375, 0.5), (20450, 1100), (-20550, 1100), (2.5, 10), (1, 0.0999)]
    pairs = [*zip(values.tolist(), sigmas.tolist(), strict=True), *ties, (1.5, 0)]
    script = "(pairs) => pairs.map(([x, sigma]) => byUncertainty(x, sigma, true))"
    found = visit(reviewed[0]).evaluate(script, [*map(list, pairs)])
    wanted = [str(by_uncertainty(x, sigma, "+")) for x, sigma in pairs]
    assert found == [re.sub(r"(e[-+])0", r"\1", each) for each in wanted]


def test_the_page_writes_the_latex_that_the_tables_do(visit, reviewed):
    names = [f"small_{n} -- 5% & {'long/name=' * (n % 5)}" for n in range(150)]
    rows = [
        [name, *(Estimate(-n * 30.0**k, 30.0**k) for k in range(-2, 7)), Number(n), ""]
        for n, name in enumerate(names)
    ]
    table = Table("Yields of $x$", ["name", *"abcdefghij", "σ"], rows, "A caption.")
    found = visit(reviewed[0]).evaluate("(table) => latex(table)", table_data(table))
    assert found.count("clearpage") >= 1
    assert found == latex([table])


def test_the_mc_band_has_every_kind_of_per_bin_uncertainty(visit, tmp_path):
    errors = h.staterror("stat", [3, 0]), h.shapesys("few", [4, 0])
    background = h.sample("b", [50, 0], h.normsys("n", 1.1, 0.9), *errors)
    signal = h.sample("s", [5, 2], h.normfactor())
    hl.report(
        h.workspace(h.channel("SR", [55, 2], signal, background)), file := tmp_path / "r.html"
    )
    assert visit(file).evaluate("report.regions[0].mc") == [["b", [0.1, 0]]]


def test_a_plot_has_the_yields_and_the_data_to_scale(visit, reviewed):
    page = visit(reviewed[0], "region/SR_AllBDT")
    frame = page.locator("#views figure svg svg").first
    _, top, _, height = map(float, frame.get_attribute("viewBox").split())
    heights = frame.locator("circle").evaluate_all("(all) => all.map((c) => c.cy.baseVal.value)")
    channel = reviewed[1].yields["SR_AllBDT"]
    per_event = (top + height - heights[0]) / channel.observed[0]
    assert top + height - np.array(heights) == pytest.approx(per_event * channel.observed, abs=0.2)
    outline = frame.locator("polygon").nth(2).get_attribute("points").split()[: 2 * N_BINS : 2]
    stacked = [top + height - float(point.split(",")[1]) for point in outline]
    assert stacked == pytest.approx(per_event * channel.prefit.total.values, abs=0.2)


def test_print_has_every_bin_every_row_and_the_prefit_plots(visit, reviewed):
    page = visit(reviewed[0], "impacts", PHONE)
    page.evaluate("addEventListener('beforeprint', () => (window.printed = paper.textContent))")
    assert page.pdf(format="A4").startswith(b"%PDF")
    assert "Yields by bin in Four tops, pre-fit" in page.evaluate("window.printed")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    try:
        headings = table(page, "bin in Four tops, post-fit", "#paper").locator("th:visible")
        names = headings.all_text_contents()
        assert [name for name in names if name != "sample"] == [f"bin {b}" for b in range(N_BINS)]
        assert names.count("sample") > 1
        assert len(by_name(table(page, "from the covariance", "#paper"))) == 37
        assert {"CR, pre-fit", "Four tops, pre-fit"} < set(figures(page, "#paper"))
        right = page.locator("#paper table:visible, #paper figure:visible").evaluate_all(
            "(all) => Math.max(...all.map((each) => each.getBoundingClientRect().right))"
        )
        assert right < (210 - 2 * 12) / 25.4 * 96  # A4 less its margins
        assert page.locator("#paper details:not([open]):visible, button:visible").count() == 0
        assert page.is_visible("#attention")
    finally:
        page.emulate_media(media="null")


def test_a_phone_has_the_warnings_first_and_readable_plots(visit, reviewed):
    page = visit(reviewed[0], width=PHONE)
    assert page.locator("#attention li").first.bounding_box()["y"] < 300
    page.get_by_role("link", name="Impacts", exact=True).click()
    sizes = page.locator("#views figure text").evaluate_all(
        "(all) => all.filter((t) => t.textContent).map((t) => t.getBoundingClientRect().height)"
    )
    assert min(sizes) > 11
    cell = table(page, "by refits").locator("td").nth(2).bounding_box()
    assert cell["x"] + cell["width"] < PHONE
    page.set_viewport_size({"width": 900, "height": 700})
    page.wait_for_selector("#views figure > div > svg[width^='8']")


def test_names_headings_total_and_data_stay_in_view(visit, reviewed):
    def is_on_top(cell):
        return cell.evaluate(
            """(cell) => {
              const { x, y, width, height } = cell.getBoundingClientRect();
              return cell.contains(document.elementFromPoint(x + width / 2, y + height / 2));
            }"""
        )

    page = visit(reviewed[0], "region/SR_AllBDT", PHONE)
    block = table(page, "Yields by bin")
    block.locator(".box").evaluate("(box) => box.scrollIntoView({ block: 'center' })")
    block.locator(".box").evaluate("(box) => box.scrollTo(9999, 0)")
    for cell in block.locator("th").last, *block.locator("tr > td:first-child").all():
        assert is_on_top(cell)
    page.set_viewport_size({"width": 1000, "height": 220})
    block = table(page, "Yields in")
    block.locator("tbody tr").first.evaluate("(row) => row.scrollIntoView({ block: 'center' })")
    assert is_on_top(block.locator("tfoot td").last)
    block = table(visit(reviewed[0], "parameters"), "Pulls")
    block.get_by_text("Show all").click()
    block.locator("tbody tr").last.evaluate("(row) => row.scrollIntoView({ block: 'center' })")
    assert is_on_top(block.locator("th").first)


def test_fits_are_compared(visit, reviewed):
    page = visit(reviewed[0], "comparison")
    fixed = hl.fit(hl.load(reviewed_workspace()), fixed=["JES"])
    assert numbers(by_name(table(page, "Free parameters"))["mu"][1]) == pytest.approx(
        [fixed["mu"], fixed.uncertainty("mu")], abs=0.006
    )
    assert {"Profile of mu", "Pulls in each fit, 1 to 30"} < set(figures(page))
    page = visit(reviewed[0], "parameter/JES")
    assert by_name(table(page, "in each fit"))["no JES"][0] == "fixed at 0"


def test_names_stay_text(visit, hostile, tmp_path):
    names, document = hostile
    title, label = "</title><b>&amp; 測定", "</script><!--"
    side_file = {"title": title, "parameters": {"shape2": "__proto__", "shape10": "α_s\u2028"}}
    workspace = hl.load(document, side_file=side_file)
    hl.report(workspace, tmp_path / "a.html", compare={label: {"asimov": True}}, workers=1)
    page = visit(tmp_path / "a.html")
    assert page.title() == page.inner_text("h1") == title
    assert page.inner_text("#headlines dt") == names["poi"]
    text = json.dumps(document, sort_keys=True, ensure_ascii=False)
    assert page.inner_text("#digest") == hashlib.sha256(text.encode()).hexdigest()
    for view, name in ("region", "channel"), ("sample", "sample"), ("parameter", "poi"):
        page = visit(tmp_path / "a.html", f"{view}/{quote(names[name], safe='')}")
        assert page.inner_text("#views h2") == names[name]
        assert page.evaluate("[window.broken, document.scripts.length]") == [None, 2]
    page.get_by_role("link", name="Comparison").click()
    block = table(page, "Pulls in each fit")
    assert label in block.locator("th").all_text_contents()
    assert f"\n'{names['systematic']}\t" in copied(page, block, "Copy")
    if shutil.which("pdflatex"):
        body = copied(page, block, "LaTeX") + copied(page, table(page, "The result"), "LaTeX")
        start = r"\documentclass{article}\begin{document}"
        (tmp_path / "a.tex").write_text(rf"{start}{body}\end{{document}}", encoding="utf-8")
        subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, check=True, input=b"")


def test_pseudo_data_are_never_called_observed(visit, tmp_path):
    hl.report(h.EXAMPLES / "diphoton.json", tmp_path / "a.html", inject=2, workers=1)
    page = visit(tmp_path / "a.html")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    texts = page.locator("#paper :is(text, th, td)").all_text_contents()
    assert not [text for text in texts if text.lower().startswith(("observed", "data"))]
    assert all("Asimov data" in each for each in page.locator("figure").all_text_contents())


def partly_blind():
    document = h.read(h.EXAMPLES / "control_region.json") | {"version": "histlike-1"}
    document["observations"][0]["blind"] = [1]
    return document


def poor_fit():
    def channel(name, counts):
        return h.channel(name, counts, h.sample("top", [50, 50, 50], h.normfactor("k")))

    return h.workspace(channel("good", [58, 60, 61]), channel("bad", [20, 50, 110]))


KINDS = {
    "several POIs": (h.EXAMPLES / "unfolding.json", {}, "The joint fit"),
    "formulas": (h.EXAMPLES / "couplings.json", {}, "formula"),
    "terms": (h.EXAMPLES / "eft.json", {}, "term"),
    "Gaussian": (h.EXAMPLES / "spectrum.json", {}, "Value"),
    "unbinned": (h.EXAMPLES / "diphoton.json", {}, "Data − bkg."),
    "datacard": (lambda: hl.load(h.EXAMPLES / "cards/signal.txt", mass=400), {}, "staterror"),
    "validation": (h.CASES / "validation-region.json", {"channels": "CR*"}, "not fitted"),
    "blinded": (partly_blind, {}, "partly blinded"),
    "mixed data": (h.EXAMPLES / "control_region.json", {"asimov_in": "SR"}, "Asimov / pred."),
    "poor fit, no POI": (poor_fit, {}, "p-value"),
    "no limit": (h.CASES / "limit-with-no-signal.json", {}, "There is no limit on"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_view_of_every_kind_of_model_is_whole(visit, tmp_path, kind):
    source, options, expected = KINDS[kind]
    hl.report(source() if callable(source) else source, tmp_path / "a.html", workers=1, **options)
    page = visit(tmp_path / "a.html", width=PHONE)
    views = page.evaluate(
        f"""() => {{
          const places = new Set(Array.from(document.links, (link) => link.hash));
          return Array.from(places.values(), (place) => {{
            location.hash = place;
            const view = document.getElementById("views");
            const links = Array.from(view.querySelectorAll("a"), (a) => a.getAttribute("href"));
            for (const each of links) if (places.size < 30) places.add(each);
            const broken = view.innerHTML.match({BROKEN})?.[0];
            return [place, view.textContent, broken, document.documentElement.scrollWidth];
          }});
        }}"""
    )
    for place, text, broken, width in views:
        assert (place, broken, "no such view" in text) == (place, None, False)
        assert width <= PHONE, place
    assert len({text for _, text, _, _ in views}) == len(views) > 7
    assert any(expected in text for _, text, _, _ in views)
