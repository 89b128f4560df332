"""Notify of new alarms, drift and held refits. After `prefect deploy --all`, run this file once with a block's name:

python flows/drift_automation.py slack-webhook/on-call
"""

import datetime as dt
import sys

from prefect import get_client
from prefect.automations import Automation
from prefect.events import EventTrigger, SendNotification

BODY = """\
{{ event.payload.source }}, {{ event.payload.date }}
{% if event.payload.cause %}{{ event.payload.cause }} of {{ event.payload.group or "the source" }}, \
from {{ event.payload.start }}. Report: {{ event.payload.report }}
{% endif %}{% if event.payload.features %}Drift in {{ event.payload.features | join(", ") }}.
{% endif %}{% if event.payload.reason %}Held, since {{ event.payload.reason }}.
{% endif %}{% for group in event.payload.groups or [] %}{{ group.group }}: {{ group.status }}, {{ group.why }}
{% endfor %}"""
# A refit's drift is no news by itself: the day's scoring saw it first.
EVENTS = {
    "daily-scoring/daily": {"pca.alarm.raised", "pca.drift.detected"},
    "nightly-refit/nightly": {"pca.refit.held"},
}


def notifications(block: str) -> list[Automation]:
    """One automation for each deployment, which no other job's events set off."""
    kind, _, name = block.partition("/")
    with get_client(sync_client=True) as client:
        block_id = client.read_block_document_by_name(name, kind, include_secrets=False).id
        deployments = {job: client.read_deployment_by_name(job).id for job in EVENTS}
    return [
        Automation(
            name=f"Notify of {job}",
            trigger=EventTrigger(
                expect=events,
                match={"pca.deployment": str(deployments[job]), "pca.cause": "new"},
                within=dt.timedelta(0),
            ),
            actions=[SendNotification(block_document_id=block_id, subject=f"{job}: {{{{ event.event }}}}", body=BODY)],
        )
        for job, events in EVENTS.items()
    ]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for automation in notifications(sys.argv[1]):
        print(f"Created the automation {automation.create().name!r}.")
