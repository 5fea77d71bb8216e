from configparser import ConfigParser

from tests.support import ROOT


def test_every_package_is_listed():
    config = ConfigParser()
    config.read(ROOT / "setup.cfg")
    found = {
        ".".join(["flowjit"] * (top != "flowjit") + list(path.parent.relative_to(ROOT).parts))
        for top in ("flowjit", "ir", "lowering")
        for path in (ROOT / top).rglob("*.py")
        if path.resolve() == ROOT.resolve() / path.relative_to(ROOT)
    }
    assert set(config["options"]["packages"].split()) == found


def test_the_linker_is_pinned_with_the_rest_of_the_cuda_toolkit():
    """A later nvJitLink writes cubins that the toolkit's drivers cannot load."""
    config = ConfigParser()
    config.read(ROOT / "setup.cfg")
    pins = dict(x.partition("==")[::2] for x in config["options.extras_require"]["cuda"].split())
    assert pins["nvidia-nvjitlink"] == pins["cuda-toolkit"] != ""
