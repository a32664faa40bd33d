"""The table of commands, grouped by job. The help lists them without importing any."""

from typing import NamedTuple


class Entry(NamedTuple):
    module: str  # of this package. Its function has the command's name, with _ for -.
    summary: str  # at most 56 characters, to fit on a line
    examples: tuple[str, ...]  # the arguments of each


def _in(module: str, summary: str, *examples: str) -> Entry:
    return Entry(module, summary, examples)


JOBS: dict[str, dict[str, Entry]] = {
    "Test a signal, or reproduce a search": {
        "cls": _in(
            "infer",
            "CLs at one signal strength",
            "bkg.json -p signal.json",
            "ws.json --test-poi 2 --toys 5000",
        ),
        "limit": _in(
            "infer",
            "The upper limit on the POI",
            "ws.json --plot limit.pdf",
            "card.txt -m 400 --asimov",
        ),
        "significance": _in(
            "infer", "The significance of an excess", "ws.json", "ws.json --toys 5000 --seed 1"
        ),
        "fetch": _in("searches", "Download a likelihood from HEPData", "10.17182/hepdata.90607"),
        "patchset": _in(
            "workspace",
            "List, verify, extract or apply signal patches",
            "inspect patchset.json",
            "apply bkg.json patchset.json --values 600,0 -o ws.json",
        ),
        "grid": _in(
            "searches",
            "CLs for every signal, and the exclusion contours",
            "likelihoods.tar.gz --plot contours.pdf",
            "bkg.json signals.csv --limits",
        ),
        "model-independent": _in(
            "reinterpret",
            "The model-independent limits of each signal region",
            "bkg.json --region SR --lumi 139 --table latex",
        ),
        "look-elsewhere": _in(
            "searches",
            "The global significance of a grid's largest excess",
            "likelihoods.tar.gz --toys 500 --seed 1",
        ),
        "bump-hunt": _in(
            "spectra",
            "Limits and p-values of a peak, against its mass",
            "ws.json --scan mass --plot scan.pdf",
        ),
    },
    "Fit, and report pulls and impacts": {
        "fit": _in(
            "measure",
            "The best fit and its uncertainties",
            "ws.json",
            "ws.json --channel 'CR*' --fix mu=0",
        ),
        "pulls": _in(
            "measure",
            "The pull and constraint of each nuisance parameter",
            "ws.json --plot pulls.pdf",
        ),
        "impacts": _in(
            "measure",
            "Nuisance parameters ranked by their impact on the POI",
            "ws.json --top 20 --plot impacts.pdf",
        ),
        "breakdown": _in(
            "measure", "The POI's uncertainty, split by source", "ws.json --group 'Jets=JES*,JER*'"
        ),
        "correlations": _in(
            "measure", "The correlation matrix", "ws.json --above 0.3 --plot matrix.pdf"
        ),
        "yields": _in(
            "measure",
            "Pre-fit and post-fit yields, and data against them",
            "ws.json -o yields.tex --plot yields.pdf",
        ),
        "report": _in(
            "present", "All of these and more, on one HTML page", "ws.json -o report.html"
        ),
    },
    "Publish a likelihood": {
        "publish": _in(
            "publishing",
            "Write a release, with its results, for HEPData",
            "points/ -o release --labels m1,m2",
        ),
        "verify": _in("publishing", "Check a release, and recompute its results", "release"),
        "simplify": _in(
            "publishing", "Write a simplified likelihood", "ws.json --control 'CR*' -o simple.json"
        ),
        "digest": _in("workspace", "Print a workspace's digest", "ws.json"),
    },
    "Measure parameters": {
        "interval": _in(
            "measure",
            "A confidence interval, by profile or Feldman-Cousins",
            "ws.json --cl 0.95",
            "ws.json --toys 2000",
        ),
        "scan": _in(
            "measure",
            "The profile likelihood of one parameter",
            "ws.json --between 0 3 --plot scan.pdf",
        ),
        "contour": _in(
            "measure",
            "The confidence regions of two parameters",
            "ws.json -x mu -y top_norm --plot contour.pdf",
        ),
        "summary": _in(
            "measure",
            "Several POIs, with their correlations",
            "ws.json --breakdowns --plot summary.pdf",
        ),
        "compatibility": _in(
            "measure",
            "Test several POIs against their expected values",
            "ws.json",
            "ws.json --common",
        ),
        "unfold": _in(
            "recipes",
            "An unfolded spectrum, against predictions",
            "ws.json --predictions theory.json --plot spectrum.pdf",
        ),
        "eft": _in(
            "recipes", "The intervals of Wilson coefficients", "ws.json --order both --plot eft.pdf"
        ),
        "fisher": _in(
            "recipes",
            "The measured and the flat directions of coefficients",
            "ws.json --plot directions.pdf",
        ),
        "posterior": _in(
            "infer", "Bayesian credible intervals and limits", "ws.json --bounds mu=0:20 --seed 1"
        ),
        "poisson-interval": _in(
            "infer",
            "The exact interval for a count over a known background",
            "6 --background 3 --cl 0.9",
        ),
        "binomial-interval": _in(
            "infer", "The exact interval for an efficiency", "3 10 --ordering central"
        ),
    },
    "Check a model and its fit": {
        "validate": _in("workspace", "List a workspace's errors", "ws.json"),
        "inspect": _in("workspace", "List its channels, samples and parameters", "ws.json"),
        "check": _in("infer", "Find doubtful variations, bins and parameters", "ws.json --strict"),
        "templates": _in(
            "measure",
            "One systematic's variations of each sample",
            "ws.json --parameter JES --plot jes.pdf",
        ),
        "gof": _in("measure", "The goodness of fit", "ws.json --toys 2000"),
        "gof-by-channel": _in("variations", "The goodness of fit of each channel", "ws.json"),
        "poi-by-channel": _in(
            "variations",
            "The POI in each channel, and whether they agree",
            "ws.json --plot channels.pdf",
        ),
        "leave-one-out": _in(
            "variations",
            "The results without each region or group of systematics",
            "ws.json --over regions",
        ),
        "compare": _in(
            "variations",
            "The fits and limits of two models, side by side",
            "old.json new.json",
            "ws.json --after \"--channel '!CR_W' --fix Jets\"",
        ),
        "compare-fits": _in(
            "variations",
            "The pulls of several fits, side by side",
            "ws.json --fit all --fit 'CR only: --channel control'",
        ),
        "coverage": _in(
            "infer",
            "The coverage of intervals, from toys",
            "ws.json --truth 0 --truth 1 --toys 1000",
        ),
        "f-test": _in(
            "spectra", "Choose the order of a background function", "ws.json --max-order 4"
        ),
        "bias": _in(
            "spectra",
            "The spurious signal of a background function",
            "ws.json --truth other.json --inject 0 --inject 1",
        ),
    },
    "Build, edit and convert a model": {
        "init": _in("workspace", "Write an example workspace to start from", "ws.json"),
        "schema": _in(
            "workspace", "Print the JSON Schema, for an editor", "-o workspace.schema.json"
        ),
        "blind": _in(
            "workspace",
            "Hide counts from every fit, table and plot",
            "ws.json -c SR --bins 2-4 -o blind.json",
        ),
        "unblind": _in("workspace", "Show them again", "blind.json -o open.json"),
        "combine": _in("edit", "Join workspaces", "el.json mu.json --prefix-channels -o both.json"),
        "prune": _in(
            "edit",
            "Remove channels, samples or modifiers",
            "ws.json -c CR_W -m JER -o new.json",
            "ws.json --below 0.005 -o new.json",
        ),
        "rename": _in(
            "edit",
            "Rename channels, samples or modifiers",
            "ws.json -m 'ATLAS_*' '*' -c '*' '*_2018' -o new.json",
        ),
        "rebin": _in(
            "edit", "Merge or drop bins", "ws.json -c SR --mc-precision 0.15 -o new.json --effect"
        ),
        "merge-samples": _in(
            "edit",
            "Replace samples by their sum",
            "ws.json -s diboson -s ttV --into other -o new.json",
        ),
        "smooth": _in("edit", "Smooth shape systematics", "ws.json -m 'JES*' -o new.json"),
        "symmetrize": _in(
            "edit", "Make systematics symmetric", "ws.json -m 'JER*' --method largest -o new.json"
        ),
        "decorrelate": _in(
            "edit",
            "Split a parameter by channel, sample or bin",
            "ws.json -m JES --by sample -o new.json",
        ),
        "scale": _in(
            "edit",
            "Project to another luminosity, or other uncertainties",
            "ws.json --lumi 3 -m Theory=0.5 -o future.json",
        ),
        "linearize": _in(
            "recipes", "Make the yields linear in their coefficients", "ws.json -o linear.json"
        ),
        "sort": _in("workspace", "Sort every list by name", "ws.json -o sorted.json"),
        "diff": _in(
            "workspace",
            "Show what differs between two workspaces",
            "old.json new.json --tolerance 0.001",
        ),
        "convert": _in(
            "formats",
            "Convert between JSON, HS3, XML and datacards",
            "card.txt ws.json",
            "ws.json ws.hs3.json",
        ),
        "xml2json": _in(
            "formats",
            "Read HistFactory XML, with pyhf's options",
            "config/FitConfig.xml -o ws.json",
        ),
        "json2xml": _in(
            "formats", "Write HistFactory XML, with pyhf's options", "ws.json --output-dir xml"
        ),
    },
    "Set up": {
        "completions": _in("app", "Print the completion script for a shell", "bash"),
    },
}
COMMANDS = {name: entry for entries in JOBS.values() for name, entry in entries.items()}
