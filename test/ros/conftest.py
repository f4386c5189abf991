import pytest
from support.colour_model import write_colour_model


@pytest.fixture(scope="session")
def colour_model(tmp_path_factory):
    return write_colour_model(tmp_path_factory.mktemp("model") / "colours.onnx")


@pytest.fixture(scope="session")
def slow_model(tmp_path_factory):
    return write_colour_model(tmp_path_factory.mktemp("model") / "slow.onnx", ballast=2)


@pytest.fixture
def probe():
    from support.ros import Probe

    with Probe() as probe:
        yield probe
