"""Workspaces that compile to several blocks, and their likelihood from pyhf, NumPy and SciPy."""

from functools import cache

import extended_models as e
import helpers as h
import numpy as np
import oracles
from scipy import stats

CODES_0_AND_1 = {"normsys": "code1", "histosys": "code0"}
# Each formula follows those that it reads. `own1_0` and `jes` are systematics.
FORMULAS = {
    "inner": ("a * b + 0.3 * stat2[3]", lambda v: v["a"] * v["b"] + 0.3 * v["stat2[3]"]),
    "mu": ("inner**2 / (1 + a)", lambda v: v["inner"] ** 2 / (1 + v["a"])),
    "k3": ("exp(own0_1 / 9) * b", lambda v: np.exp(v["own0_1"] / 9) * v["b"]),
    "own1_0": ("sin(a - 1) + own2_2 / 2", lambda v: np.sin(v["a"] - 1) + v["own2_2"] / 2),
    "jes": ("tanh(inner - 1.3)", lambda v: np.tanh(v["inner"] - 1.3)),
    "ratio": ("mu / stat0[1]", lambda v: v["mu"] / v["stat0[1]"]),
}
CASES = (
    "plain",
    "formulas",
    "gaussian",
    "crowded",
    "zeros",
    "clipped",
    "codes",
    "formulas gaussian crowded zeros",
    "formulas crowded zeros clipped codes",
)


def _channel(random, c, n_bins, n_own, features):
    asymmetry = "symmetric" not in features

    def shape(name, nominal, size=0.04):
        up = random.normal(0, size, n_bins)
        down = asymmetry * random.normal(0, size / 4, n_bins) - up
        return h.histosys(name, nominal * (1 + up), nominal * (1 + down))

    def norm(name):
        size = random.uniform(0.01, 0.06)
        return h.normsys(name, 1 + size, 1 - size * (1 + asymmetry * random.uniform(-0.3, 0.3)))

    signal, top, fakes = (random.uniform(low, 3 * low, n_bins) for low in (8, 60, 15))
    signal *= np.linspace(0.1, 2, n_bins) ** 2
    if "zeros" in features:
        signal[::3] = 0
    on_signal = [h.normfactor(), norm("theory"), shape("jes", signal)]
    on_top = [h.normfactor(f"k{c}")] * (c > 0) + [shape("jes", top), norm("jes")]
    on_top.append(h.staterror(f"stat{c}", 0.05 * top))
    on_fakes = []
    for i in range(n_own):
        name = f"own{c}_{i}"
        on_top += [[norm(name), shape(name, top)], [shape(name, top)], []][i % 3]
        on_fakes += [[], [norm(name)], [norm(name), shape(name, fakes)]][i % 3]
    if "crowded" in features:
        on_top += [h.shapesys(f"top{c}", 0.03 * top)] * (c < 2)
        on_fakes += [h.shapesys(f"fakes{c}", 0.2 * fakes)] * (c != 2)
        on_top += [h.shapefactor("free")] * (c in (0, 3))
    samples = [
        h.sample("fakes", fakes, *on_fakes),
        h.sample("signal", signal, *on_signal),
        h.sample("top", top, *on_top),
    ]
    if "zeros" in features:
        from_nothing = h.histosys(f"own{c}_1", np.arange(n_bins) % 2 / 2, np.zeros(n_bins))
        samples += [h.sample("absent", np.zeros(n_bins), h.normfactor(), norm("unseen"))]
        samples += [h.sample("rare", np.zeros(n_bins), from_nothing, norm("theory"))]
    if "clipped" in features:
        small = random.uniform(0.3, 1, n_bins)
        samples += [h.sample("small", small, shape(f"own{c}_2", small, 3), norm("theory"))]
    return h.channel(f"c{c}", random.poisson(signal + top + fakes).tolist(), *samples)


def plain_document(case, n_channels=4, n_bins=24, n_own=12):
    """Return the part of a case that pyhf can read."""
    random, features = np.random.default_rng(7), case.split()
    channels = [_channel(random, c, n_bins, n_own, features) for c in range(n_channels)]
    if "zeros" in features:
        for name in "a_void", "c1_void", "z_void":
            channels.append(h.channel(name, [0, 0], h.sample("top", [0, 0], h.normfactor())))
    if "crowded" in features:  # A model with fewer bins than shared parameters is one block.
        flat = h.sample("top", [30] * 90, h.normfactor("k1"))
        channels.append(h.channel("wide", random.poisson(30, 90).tolist(), flat))
    return h.workspace(*channels)


class Case:
    """A model, and the same likelihood without any of histlike."""

    def __init__(self, case):
        features, self.plain = case.split(), plain_document(case)
        self.formulas = FORMULAS if "formulas" in features else {}
        self.clipped = {"c0", "c2", "c3"} if "clipped" in features else set()
        self.covariances, codes = {}, CODES_0_AND_1 if "codes" in features else {}
        document = e.extended(self.plain, **({"interpolation": codes} if codes else {}))
        if self.formulas:
            texts = {name: text for name, (text, _) in FORMULAS.items()}
            document = e.extended(document, *(e.new(n, 1, (0.2, 3)) for n in "ab"))
            document = e.extended(document, expressions=texts)
        if "gaussian" in features:
            correlated = 100 * np.eye(24) + 3 * e.random_covariance(np.random.default_rng(1), 24)
            sigmas = np.linspace(9, 15, 24)
            self.covariances = {"c1": correlated, "c2": np.diag(sigmas**2)}
            document = e.gaussian(document, c1=correlated, c2=sigmas)
        for channel in document["channels"]:
            channel |= {"clip_samples": True} if channel["name"] in self.clipped else {}
        self.document, self.model = document, e.model(document)
        assert len(self.model.likelihood.compiled.blocks) >= 3
        self.pyhf, data = oracles.pyhf_model(self.plain, **codes)
        self.counts, self.auxdata = np.split(np.array(data, float), [self.pyhf.config.nmaindata])
        self.names = self.pyhf.config.par_names
        self.normals = {
            name: stats.multivariate_normal(cov=covariance)
            for name, covariance in self.covariances.items()
        }

    def point(self, seed):
        """Return random parameters, with some systematics beyond ±1."""
        model = self.model
        widths = np.where(model.nominal == 0, 0.8, 0.05)
        return model.nominal + widths * np.random.default_rng(seed).normal(size=len(widths))

    def values(self, theta):
        values = dict(zip(self.model.labels, theta, strict=True))
        for name, (_, function) in self.formulas.items():
            values[name] = function(values)
        return values

    def _vector(self, theta):
        values = self.values(theta)
        return np.array([values[name] for name in self.names])

    def yields(self, theta, clip=True):
        """Return the yields as [sample, bin], in pyhf's order."""
        config = self.pyhf.config
        yields = self.pyhf.main_model.expected_data(self._vector(theta), return_by_sample=True)
        for name in self.clipped if clip else ():
            at = config.samples.index("small"), config.channel_slices[name]
            yields[at] = np.maximum(yields[at], 0)
        return yields

    def twice_nll(self, theta):
        rates, values = self.yields(theta).sum(axis=0), self.values(theta)
        terms = stats.poisson.logpmf(self.counts, rates)
        total = float(self.pyhf.constraint_logpdf(self.auxdata, self._vector(theta)))
        for name, normal in self.normals.items():
            bins = self.pyhf.config.channel_slices[name]
            total, terms[bins] = total + normal.logpdf((rates - self.counts)[bins]), 0
        for name in {"own1_0", "jes"} & self.formulas.keys():  # These lose their constraints.
            total += (values[name] ** 2 + np.log(2 * np.pi)) / 2
        return -2 * (total + terms.sum())


case = cache(Case)
