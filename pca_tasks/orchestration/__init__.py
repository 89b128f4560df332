"""The steps as Prefect tasks and flows, with their artifacts and events."""
