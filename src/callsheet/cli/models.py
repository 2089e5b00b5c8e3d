"""The model that the options name."""

from callsheet.errors import UsageError
from callsheet.providers.model import Model


def open_model(name: str | None, base_url: str | None) -> Model:
    if name is not None:
        return Model(name, base_url=base_url)
    try:
        return Model("local", base_url=base_url)
    except UsageError as error:
        raise UsageError(
            "Give --model PROVIDER:NAME, or set CALLSHEET_MODEL. "
            f"Without either, the embedded model is used.\n{error}"
        ) from error
