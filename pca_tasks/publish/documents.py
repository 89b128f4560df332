"""Reads our JSON files, of this format or an earlier one."""

from typing import Final, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from pca_tasks.errors import PCAError
from pca_tasks.storage.location import Location

FORMAT_VERSION: Final = 2  # of model.json and run.json

Document = TypeVar("Document", bound=BaseModel)


def load_document(kind: type[Document], location: Location) -> Document:
    """Read one of our JSON files, or say why it is not one."""
    try:
        fields = from_json(location.read())
        version = None
        if isinstance(fields, dict):
            version = fields.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise PCAError(f"{location} has format {version}, from a later prefect-pca. Upgrade to open it.")
        return kind.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc'][:3]))}: {first['msg']}".removeprefix(": ")
    except ValueError:
        problem = "it is not JSON"
    raise PCAError(f"{location} is damaged, or is no {kind.model_config['title']} ({problem}).")
