"""Keeps the passwords and signatures in URLs out of the parameters that Prefect stores."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar, cast

from pca_tasks.errors import PCAError, without_secrets
from pca_tasks.settings import Settings

_SECRET = re.compile(r"://[^/]*@|[?&][\w-]*(sig|signature|token|key|credential|password|secret)=", re.IGNORECASE)

Argument = TypeVar("Argument")

_real_urls: ContextVar[dict[str, str]] = ContextVar("real_urls")


@contextmanager
def hiding() -> Iterator[None]:
    """Around a call of a flow, so that `hidden` and `revealed` work within it."""
    token = _real_urls.set({})
    try:
        yield
    finally:
        _real_urls.reset(token)


def hidden(value: Argument) -> Argument:
    """The argument with a stand-in for each URL that has a password or a query."""

    def hide(text: str) -> str:
        if without_secrets(text) == text:
            return text
        real_urls = _real_urls.get()
        stand_in = f"{without_secrets(text)}#hidden-{len(real_urls) + 1}"
        real_urls[stand_in] = text
        return stand_in

    return cast(Argument, _mapped(value, hide))


def revealed(value: Argument) -> Argument:
    """The argument as it was given."""
    real_urls = _real_urls.get({})
    return cast(Argument, _mapped(value, lambda text: real_urls.get(text, text)))


def refuse_secrets(value: object) -> None:
    """For a deployment, whose runs get their parameters from the server and nowhere else."""

    def refuse(text: str) -> str:
        if without_secrets(text) != text and _SECRET.search(text):
            raise PCAError(
                f"The URL of {without_secrets(text)} holds a secret, which Prefect would store with the deployment. "
                "Put credentials in the environment, or read a Secret block in a flow of your own."
            )
        return text

    _mapped(value, refuse)


def _mapped(value: object, change: Callable[[str], str]) -> object:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_mapped(item, change) for item in value]
    if isinstance(value, dict):
        return {name: _mapped(item, change) for name, item in value.items()}
    if isinstance(value, Settings):
        changed = {name: new for name, text in value if isinstance(text, str) and (new := change(text)) != text}
        return value.model_copy(update=changed)
    return value
