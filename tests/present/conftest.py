import helpers as h
import pytest


@pytest.fixture(scope="session")
def hostile():
    """Return names that mean something to HTML, mathtext or a legend, and a workspace of them."""
    names = {
        "channel": "</table><script>window.broken=1</script>",
        "sample": "_under $x^$ 5%",
        "systematic": r"=$\alpha$/\$",
        "poi": '"><img/src=x/onerror=window.broken=1>',
    }
    document = h.workspace(
        h.channel(
            names["channel"],
            [31, 17],
            h.sample("signal", [3, 6], h.normfactor(names["poi"])),
            h.sample(
                names["sample"],
                [25, 9],
                h.normsys(names["systematic"], 1.2, 0.8),
                h.histosys("shape2", [26, 8], [24, 10]),
                h.histosys("shape10", [25, 10.5], [25, 7.5]),
            ),
        ),
        poi=names["poi"],
    )
    return names, document
