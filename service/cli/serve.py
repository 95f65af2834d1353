"""`tpgsr serve` and `tpgsr worker`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tpgsr.model.utils.console import handle_cli_errors
from tpgsr.service.cli.options import DeviceOption

if TYPE_CHECKING:
    from tpgsr.service.settings import Settings

# The port options have no `envvar`, because only `Settings` can ignore the values that Kubernetes injects.
_BROKER = Option(envvar="TPGSR_BROKER", help="A redis:// or rediss:// URL.")
ModelsOption = Annotated[Path | None, Option(envvar="TPGSR_MODELS", help="A model store to hot-load from.")]


def start_gateway(
    host: Annotated[str | None, Option(envvar="TPGSR_HOST", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, Option(help="Overrides TPGSR_PORT.", show_default="8000")] = None,
    broker: Annotated[str | None, _BROKER] = None,
    models: ModelsOption = None,
    device: DeviceOption = None,
) -> None:
    """Run the HTTP gateway. Without a broker, it runs one worker in-process."""
    with handle_cli_errors():
        settings = _prepare_process(not broker, host=host, port=port, broker=broker, models=models, device=device)
        from tpgsr.service.api.server import run_server

        run_server(settings)


def start_worker(
    broker: Annotated[str, _BROKER],
    models: ModelsOption = None,
    device: DeviceOption = None,
    metrics_port: Annotated[int | None, Option(help="Serve /metrics here. Overrides TPGSR_METRICS_PORT.")] = None,
) -> None:
    """Run a Celery worker."""
    with handle_cli_errors():
        settings = _prepare_process(True, broker=broker, models=models, device=device, metrics_port=metrics_port)
        from tpgsr.service.broker.consumer import run_worker

        run_worker(settings, broker)


def _prepare_process(has_worker: bool, **overrides: Any) -> Settings:
    """Load the settings and configure logging. The fork server starts first, so its imports run in parallel."""
    if has_worker:
        from tpgsr.service.worker.fork_server import start_fork_server

        start_fork_server(overrides["device"] or "auto")
    from tpgsr.service.logging_config import configure_logging
    from tpgsr.service.settings import load_settings

    settings = load_settings(**overrides)
    configure_logging(settings.log_level)
    return settings
