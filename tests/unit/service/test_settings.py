import pytest
from typer.testing import CliRunner

from tpgsr.model.errors import OptionError
from tpgsr.service.cli import app
from tpgsr.service.settings import load_settings
from tpgsr.service.worker.worker import get_default_process_count


def test_serve_ignores_kubernetes_service_links(monkeypatch):
    received_settings = []
    monkeypatch.setattr("tpgsr.service.api.server.run_server", received_settings.append)
    monkeypatch.setattr("tpgsr.service.logging_config.configure_logging", lambda _: None)
    for port in ("tcp://10.0.0.1:80", "8123"):
        CliRunner().invoke(app, ["serve", "--broker", "redis://"], env={"TPGSR_PORT": port}, catch_exceptions=False)
    assert [settings.port for settings in received_settings] == [8000, 8123]


@pytest.mark.parametrize(
    ("name", "value"), [("models", "no-such-store"), ("cors_origins", "example.com"), ("api_keys", " , ")]
)
def test_load_settings_names_invalid_setting(name, value):
    with pytest.raises(OptionError, match=name):
        load_settings(**{name: value})


def test_default_process_count_scales_with_cores():
    assert [get_default_process_count(cores) for cores in (1, 2, 4, 8, 16, 64)] == [1, 2, 2, 4, 8, 8]
