"""Random workspaces that both histlike and pyhf accept, with the POI "mu"."""

import helpers as h
from hypothesis import strategies as st

# Upper and lower case, so that an order by anything but code point shows.
CHANNELS = ("SR", "CR_b", "cr_a")
BACKGROUNDS = ("top", "Wjets", "fakes")
SYSTEMATICS = ("jes", "JER", "btag", "pdf")


def numbers(lower, upper):
    return st.integers(round(lower * 1000), round(upper * 1000)).map(lambda n: n / 1000)


def sometimes(draw, one_in=3):
    return draw(st.integers(1, one_in)) == one_in


def some_of(draw, names, min_size=0):
    return draw(st.lists(st.sampled_from(names), unique=True, min_size=min_size))


@st.composite
def workspaces(draw, max_bins=3):
    """Draw a workspace. Rates at the start are positive, but for bins with no events at all."""
    # pyhf needs a staterror to be on the same samples in every channel that has it.
    backgrounds = some_of(draw, BACKGROUNDS, min_size=1)
    shared_stat = some_of(draw, backgrounds)
    shared_size = draw(st.integers(1, max_bins))
    channels = []
    for name in some_of(draw, CHANNELS, min_size=1):
        n_bins = shared_size if draw(st.booleans()) else draw(st.integers(1, max_bins))
        filled = [index == 0 or not sometimes(draw, 8) for index in range(n_bins)]
        with_shared_stat = shared_stat if draw(st.booleans()) else []
        present = dict.fromkeys(some_of(draw, backgrounds, min_size=1) + with_shared_stat)
        if not channels or draw(st.booleans()):
            present["signal"] = None
        samples = [
            _sample(draw, name, each, filled, index > 0, shared_size, each in with_shared_stat)
            for index, each in enumerate(present)
        ]
        totals = [sum(each["data"][index] for each in samples) for index in range(n_bins)]
        observed = [round(total * draw(numbers(0.6, 1.4))) for total in totals]
        channels.append(h.channel(name, observed, *draw(st.permutations(samples))))
    document = h.workspace(*channels, parameters=_settings(draw, channels))
    document["observations"] = draw(st.permutations(document["observations"]))
    return document


def _sample(draw, channel, name, filled, may_vanish, shared_size, with_shared_stat):
    nominal = [
        draw(numbers(2, 80)) if full and not (may_vanish and sometimes(draw, 8)) else 0.0
        for full in filled
    ]

    def varied():
        return nominal if sometimes(draw, 5) else [y * draw(numbers(0.85, 1.15)) for y in nominal]

    def factor():
        return 1.0 if sometimes(draw, 5) else draw(numbers(0.7, 1.3))

    def uncertainties():
        return [0.0 if sometimes(draw, 6) else (y or 1) * draw(numbers(0.02, 0.3)) for y in nominal]

    modifiers = [h.normsys(each, factor(), factor()) for each in some_of(draw, SYSTEMATICS)]
    modifiers += [h.histosys(each, varied(), varied()) for each in some_of(draw, SYSTEMATICS)]
    if name == "signal":
        modifiers.append(h.normfactor("mu"))
    elif sometimes(draw, 4):
        modifiers.append(h.normfactor(f"k_{name}"))
    if sometimes(draw):
        modifiers.append(h.lumi())
    if sometimes(draw):
        modifiers.append(h.staterror(f"stat_{channel}", uncertainties()))
    if with_shared_stat:
        modifiers.append(h.staterror("stat_shared", uncertainties()))
    if sometimes(draw, 4):
        modifiers.append(h.shapesys(f"shape_{name}_{channel}", uncertainties()))
    if name != "signal" and sometimes(draw, 5):
        shared = len(filled) == shared_size
        modifiers.append(h.shapefactor("free_shared" if shared else f"free_{channel}"))
    return h.sample(name, nominal, *draw(st.permutations(modifiers)))


def _settings(draw, channels):
    kinds, bins = {}, {}
    for channel in channels:
        for sample in channel["samples"]:
            for modifier in sample["modifiers"]:
                kinds[modifier["name"]] = modifier["type"]
                bins.setdefault(modifier["name"], {})[channel["name"]] = len(sample["data"])
    entries = []
    for name, kind in kinds.items():
        per_channel = list(bins[name].values())
        sizes = {"staterror": sum(per_channel), "shapesys": per_channel[0]}
        size = per_channel[0] if kind == "shapefactor" else sizes.get(kind, 1)
        if kind == "lumi":
            auxdata = [draw(numbers(0.98, 1.02))]
            entries.append(h.lumi_settings(draw(numbers(0.01, 0.1))) | {"auxdata": auxdata})
        elif sometimes(draw, 4):
            entries.append(_entry(draw, name, kind, size))
    return entries


def _entry(draw, name, kind, size):
    def each(lower, upper):
        return st.lists(numbers(lower, upper), min_size=size, max_size=size)

    if kind in ("normsys", "histosys"):
        options = {"inits": each(-0.5, 0.5), "auxdata": each(-1, 1), "bounds": st.just([[-3, 4]])}
    else:
        options = {
            "inits": each(0.8, 1.2),
            "bounds": st.just([[0 if name == "mu" else 0.1, 8]] * size),
        }
    if kind == "staterror":
        options |= {"auxdata": each(0.9, 1.1), "sigmas": each(0.02, 0.3)}
    if kind == "shapesys":
        options |= {"auxdata": each(20, 40), "factors": each(20, 40)}
    if name != "mu":
        # pyhf lets "fixed": false free a bin that has no uncertainty, and histlike does not.
        options["fixed"] = st.just(True) if kind in ("shapesys", "staterror") else st.booleans()
    entry = draw(st.fixed_dictionaries({"name": st.just(name)}, optional=options))
    if "bounds" in entry:
        entry["bounds"] = [list(pair) for pair in entry["bounds"]]
    return entry
