"""Real servers on loopback, started once for each test process that needs them."""

import os
import tempfile
import uuid

import pytest

os.environ |= {
    "PREFECT_HOME": (_home := tempfile.TemporaryDirectory(prefix="prefect-home-")).name,
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ACCESS_KEY_ID": "dummy-access-key",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
    "ORT_DISABLE_TELEMETRY": "1",
}
for _name in ("PREFECT_API_URL", "PREFECT_API_KEY", "PREFECT_PROFILE", "AWS_PROFILE", "AWS_SESSION_TOKEN"):
    os.environ.pop(_name, None)

from support import free_port, process, wait_for, wait_for_http  # noqa: E402

S3_PORT = free_port()
os.environ["AWS_ENDPOINT_URL"] = os.environ["AWS_ENDPOINT_URL_S3"] = f"http://127.0.0.1:{S3_PORT}"


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"--no-skips: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def s3():
    import s3fs

    with process("moto_server", "-H", "127.0.0.1", "-p", S3_PORT):
        wait_for_http(os.environ["AWS_ENDPOINT_URL"])
        yield s3fs.S3FileSystem(use_listings_cache=False)


@pytest.fixture
def bucket(s3):
    name = f"bucket-{uuid.uuid4().hex[:8]}"
    s3.mkdir(name)
    return f"s3://{name}"


@pytest.fixture(scope="session")
def prefect_url():
    port = free_port()
    url = f"http://127.0.0.1:{port}/api"
    quick = {"PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "1"}
    with process("prefect", "server", "start", "--host", "127.0.0.1", "--port", port, "--no-ui", env=quick):
        wait_for_http(f"{url}/health")
        yield url


@pytest.fixture
def api(prefect_url, monkeypatch):
    """Points Prefect at the server, here and in child processes, and posts to its API."""
    import httpx
    from prefect.settings import PREFECT_API_URL, temporary_settings

    monkeypatch.setenv("PREFECT_API_URL", prefect_url)
    with temporary_settings({PREFECT_API_URL: prefect_url}), httpx.Client(base_url=prefect_url, timeout=60) as client:

        def post(path, **body):
            def answer():  # 503 is the server's way of saying that its database is busy
                response = client.post(path, json=body)
                return response.status_code != 503 and response

            return wait_for(answer).raise_for_status().json()

        yield post


@pytest.fixture
def small_limits(monkeypatch):
    """Makes 60 columns count as wide."""
    monkeypatch.setattr("pca_tasks.core.solvers.BIG_MATRIX_SIDE", 20)
    monkeypatch.setattr("pca_tasks.core.solvers.MAX_MATRIX_SIDE", 55)


@pytest.fixture
def batches_of(monkeypatch):
    """Sets the rows of a batch, and makes each file a unit of its own."""

    def set_rows(rows):
        monkeypatch.setattr("pca_tasks.sources.units.Reading.batch_rows", rows)
        monkeypatch.setattr("pca_tasks.sources.units._MIN_UNIT_CELLS", 1)

    return set_rows


@pytest.fixture(scope="module")
def on_dask():
    """The options that send a run to a cluster of two processes."""
    import distributed

    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield {"executor": "dask", "dask_address": cluster.scheduler_address}
