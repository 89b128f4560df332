"""Refit when a scoring run finds drift. Run this file once, after `prefect deploy --all`."""

import datetime as dt

from prefect import get_client
from prefect.automations import Automation
from prefect.events import EventTrigger, RunDeployment


def refit_on_drift(deployment: str = "nightly-refit/nightly") -> Automation:
    with get_client(sync_client=True) as client:
        refit = client.read_deployment_by_name(deployment)
    return Automation(
        name="Refit on drift",
        description="Swap the action for SendNotification to hear of drift without refitting.",
        trigger=EventTrigger(
            expect={"pca.drift.detected"},
            match={"pca.run": "scoring"},  # a refit reports drift too, and must not start another
            within=dt.timedelta(0),
        ),
        actions=[RunDeployment(source="selected", deployment_id=refit.id)],
    )


if __name__ == "__main__":
    print(f"Created the automation {refit_on_drift().create().name!r}.")
