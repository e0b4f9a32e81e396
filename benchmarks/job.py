"""The reference job on a local cloud that is past its one-time costs."""

from contextlib import contextmanager
from datetime import UTC, datetime

from crux_cloud import App
from crux_cloud.testing import LocalCloud
from examples import reference_job

# At some times of day, the sweeps that a job causes would also renew dead letters.
START = datetime(2030, 1, 1, 1, tzinfo=UTC)


@contextmanager
def warm_cloud():
    """Gives the app, the cloud, and `job(wait=0, **payload)`, which runs one job to its end."""
    app = App("reference")
    reference_job.install(app)
    with LocalCloud(app, start=START) as cloud:

        def job(wait=0, **extra):
            return reference_job.run_job(
                app, lambda _, status: cloud.advance(wait if status == "waiting" else 0), **extra
            )

        run_id, _ = job("2m")  # Long enough for the shape to catch up.
        assert app.runs.wait(run_id, timeout=0) == 5
        cloud.invoke("sweeper", {})
        yield app, cloud, job
