import json
import shutil
import subprocess

import pytest
import yaml

from harness.background_load import BackgroundLoad
from harness.polling import find_free_port, wait_until
from support.fault_injection import SAMPLE_PNG
from support.images import ROOT

DOCKER = ROOT / "docker"

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus")


@pytest.mark.parametrize("arguments", ["check config prometheus.yml", "test rules alerts.test.yml"])
def test_promtool_accepts_the_configuration_and_the_alerts(arguments):
    result = subprocess.run(["promtool", *arguments.split()], cwd=DOCKER, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_dashboard_query_has_data_and_every_alert_is_documented(cluster):
    cluster.start_redis()
    targets = {"worker": cluster.start_worker(), "gateway": cluster.start_gateway().wait_for_workers(1)}
    config = yaml.safe_load((DOCKER / "prometheus.yml").read_text())
    config["global"]["scrape_interval"], config["rule_files"] = "500ms", [str(DOCKER / "alerts.yml")]
    for job in config["scrape_configs"]:
        del job["dns_sd_configs"]
        job["static_configs"] = [{"targets": [f"127.0.0.1:{targets[job['job_name']].port}"]}]
    (path := cluster.directory / "prometheus.yml").write_text(yaml.dump(config))
    port = find_free_port()
    flags = [
        f"--config.file={path}",
        f"--storage.tsdb.path={cluster.directory / 'tsdb'}",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    prometheus = cluster.start_process(["prometheus", *flags], port)

    def has_data(query):
        response = prometheus.http.get("/api/v1/query", params={"query": query.replace("$__rate_interval", "1m")})
        return response.is_success and any(series["value"][1] != "NaN" for series in response.json()["data"]["result"])

    panels = json.loads((DOCKER / "grafana" / "dashboard.json").read_text())["panels"]
    with BackgroundLoad(targets["gateway"], SAMPLE_PNG, client_count=2):
        for query in (target["expr"] for panel in panels for target in panel["targets"]):
            assert wait_until(lambda query=query: has_data(query)), query
    operations = (ROOT / "docs" / "operations.md").read_text()
    for rule in prometheus.http.get("/api/v1/rules").json()["data"]["groups"][0]["rules"]:
        assert f"`{rule['name']}`" in operations
