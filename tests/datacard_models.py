"""Random workspaces with the modifiers of CMS datacards, and their likelihood in plain NumPy."""

import numpy as np

SYSTEMATICS = ("a", "b", "c", "d")
FLOOR = 1e-9


def modifier(name, kind, data=None):
    return {"name": name, "type": kind, "data": data}


def lnn(name, hi, lo=None):
    return modifier(name, "normsys", {"hi": hi, "lo": lo or 1 / hi, "log_smooth_within": 0.5})


def shape(name, hi, lo, width=1.0):
    data = {"hi_data": list(hi), "lo_data": list(lo), "smooth_within": width}
    return modifier(name, "histosys", data)


def additive(name, b, error):
    return modifier(name, "additive_staterror", {"bin": b, "error": error})


def counted(name, b, count):
    return modifier(name, "poisson_staterror", {"bin": b, "count": count})


def sample(name, data, *modifiers, **keys):
    return {"name": name, "data": list(data), "modifiers": list(modifiers), **keys}


def document(channels, *settings, poi="r", **keys):
    """Return a workspace of channels, which are (counts, samples) by name, each with these keys."""
    return {
        "channels": [{"name": n, "samples": each[1], **keys} for n, each in channels.items()],
        "observations": [{"name": n, "data": list(each[0])} for n, each in channels.items()],
        "measurements": [{"name": "m", "config": {"poi": poi, "parameters": list(settings)}}],
        "version": "histlike-1",
    }


def random_document(seed, n_channels=3, n_bins=5):
    """Return a workspace with every form, and with templates that cross their floors."""
    random, channels = np.random.default_rng(seed), {}
    for c in range(n_channels):
        samples = [_random_sample(random, name, n_bins) for name in ("sig", "top", "w", "z")]
        samples[0]["modifiers"].append(modifier("r", "normfactor"))
        samples[1]["modifiers"].append(modifier("k", "normfactor"))
        samples.append(sample("flat", [3.0] * n_bins, lnn("a", 1.1)))
        for b in range(n_bins):
            _add_mc_statistics(random, samples, f"prop_binch{c}_bin{b}", b)
        rates = np.sum([np.maximum(each["data"], 0) for each in samples], axis=0)
        channels[f"ch{c}"] = random.poisson(rates).tolist(), samples
    k = {"name": "k", "constraint": "gaussian", "auxdata": [1], "bounds": [[None, None]]}
    return document(channels, k | {"sigmas": [0.2], "sigmas_below": [0.1]}, rate_floor=FLOOR)


def _random_sample(random, name, n_bins):
    data = random.uniform(2, 12, n_bins)
    data[random.integers(n_bins)] = random.choice([0, -0.3, 0.2, 5])
    keys = [
        {"floor": FLOOR},
        {"floor": FLOOR, "keep_total": True},
        {"floor": 0.5, "keep_total": True},
        {"log_shifts": True, "keep_total": True},
        {"log_shifts": True, "keep_total": True, "floor": FLOOR},
        {"log_shifts": True},
    ][random.integers(6)]
    modifiers = []
    for systematic in SYSTEMATICS:
        if random.random() < 0.7:
            hi, lo = data * random.uniform(0.85, 1.15, (2, n_bins)) + random.normal(0, 0.1, n_bins)
            modifiers.append(
                shape(systematic, hi.tolist(), lo.tolist(), random.choice([1, 0.4]).item())
            )
        if random.random() < 0.7:
            modifiers.append(lnn(systematic, *random.uniform(0.85, 1.2, 2).tolist()))
    return sample(name, data.tolist(), *modifiers, **keys)


def _add_mc_statistics(random, samples, name, b):
    is_pooled = random.random() < 0.5
    for each in samples[:4]:
        error, own = random.uniform(0.2, 0.8), f"{name}_{each['name']}"
        if is_pooled or random.random() < 0.4:
            each["modifiers"].append(additive(name if is_pooled else own, b, error))
        if random.random() < 0.3:
            each["modifiers"].append(counted(own + "_n", b, int(random.integers(1, 12))))


def smooth_sign(t):
    return (15 * t - 10 * t**3 + 3 * t**5) / 8 if abs(t) < 1 else np.sign(t)


def _of_type(of_sample, kind):
    return [(each["name"], each["data"]) for each in of_sample["modifiers"] if each["type"] == kind]


def _norm(of_sample, values):
    norm = np.prod([values[name] for name, _ in _of_type(of_sample, "normfactor")])
    for name, data in _of_type(of_sample, "normsys"):
        x, up, down = values[name], data["hi"], data["lo"]
        sign = smooth_sign(x / data["log_smooth_within"])
        norm *= np.exp(x * (np.log(up / down) + np.log(up * down) * sign) / 2)
    return norm


def _template(of_sample, values):
    h, is_log = np.array(of_sample["data"], float), of_sample.get("log_shifts")
    delta, floor = np.zeros(len(h)), of_sample.get("floor", -np.inf)
    for name, data in _of_type(of_sample, "histosys"):
        u, d = (
            np.array(
                [np.log(v / y) if v > 0 and y > 0 else 0 for v, y in zip(data[k], h, strict=True)]
            )
            if is_log
            else data[k] - h
            for k in ("hi_data", "lo_data")
        )
        x = values[name]
        delta += x / 2 * ((u - d) + (u + d) * smooth_sign(x / data["smooth_within"]))
    t = np.maximum(h, 0) * np.exp(delta) if is_log else np.maximum(h + delta, floor)
    t = t * h.sum() / t.sum() if of_sample.get("keep_total") else t
    return np.maximum(t, floor) if is_log else t


def yields(channel, values):
    """Return the yields of a channel's samples by name, at parameter values by name."""
    found, errors = {}, {}
    for each in channel["samples"]:
        norm = _norm(each, values)
        found[each["name"]] = norm * _template(each, values)
        for name, data in _of_type(each, "poisson_staterror"):
            found[each["name"]][data["bin"]] *= values[name] / data["count"]
        for name, data in _of_type(each, "additive_staterror"):
            errors.setdefault((name, data["bin"]), {})[each["name"]] = norm * data["error"]
    for (name, b), of_samples in errors.items():
        sizes = list(of_samples.values())
        width = sizes[0] if len(sizes) == 1 else np.linalg.norm(sizes)
        for owner, size in of_samples.items():
            found[owner][b] += values[name] * size**2 / width if size else 0
    return found


def nll(workspace, values):
    """Return −ln L up to a constant."""
    total, constraints = 0.0, {}
    for channel, observed in zip(workspace["channels"], workspace["observations"], strict=True):
        rates = sum(yields(channel, values).values())
        rates = np.maximum(rates, channel.get("rate_floor", 1e-300))
        total += np.sum(rates - observed["data"] * np.log(rates))
        for each in (m for s in channel["samples"] for m in s["modifiers"]):
            x = values[each["name"]]
            if each["type"] == "poisson_staterror":
                constraints[each["name"]] = x - each["data"]["count"] * np.log(x)
            elif each["type"] != "normfactor":
                constraints[each["name"]] = x**2 / 2
    for entry in workspace["measurements"][0]["config"]["parameters"]:
        if "sigmas_below" in entry:
            pull = values[entry["name"]] - entry["auxdata"][0]
            total += (pull / entry["sigmas_below" if pull < 0 else "sigmas"][0]) ** 2 / 2
    return total + sum(constraints.values())


def sparse_document(seed, n_bins=12, n_samples=6, n_systematics=8):
    """Return a workspace from few simulated events, whose templates are empty in many bins."""
    random, channels = np.random.default_rng(seed), {}
    for name, keys in ("plain", {"keep_total": True}), ("stats", {}):
        samples = []
        for s in range(n_samples):
            weight, mean = random.uniform(0.1, 1), np.geomspace(30, 0.3, n_bins)
            events = random.poisson(mean[::-1] / 10 if s == 0 else mean) + np.eye(n_bins)[s]
            modifiers = [modifier("r", "normfactor") if s == 0 else lnn(f"norm{s}", 1.2)]
            for k in range(n_systematics):
                hi, lo = weight * (
                    random.binomial(events.astype(int), 0.9, (2, n_bins))
                    + random.poisson(0.1 * events + 0.1, (2, n_bins))
                )
                modifiers.append(shape(f"shape{k}", hi.tolist(), lo.tolist()))
            for b in np.flatnonzero(events).tolist() if name == "stats" else ():
                modifiers.append(additive(f"bin{b}", b, weight * events[b].item() ** 0.5))
            data = (weight * events).tolist()
            samples.append(sample(f"s{s}", data, *modifiers, floor=FLOOR, **keys))
        channels[name] = (
            random.poisson(np.sum([s["data"] for s in samples[1:]], 0)).tolist(),
            samples,
        )
    return document(channels, rate_floor=FLOOR)
