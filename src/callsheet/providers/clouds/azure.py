"""Entra tokens from azure-identity's default chain."""

from collections.abc import Callable
from threading import Lock
from urllib.parse import SplitResult

from callsheet.providers.clouds.extras import require_extra
from callsheet.providers.http.auth import Target

DOMAINS = (".openai.azure.com", ".services.ai.azure.com", ".cognitiveservices.azure.com")

_SCOPE = "https://cognitiveservices.azure.com/.default"


def credentials(url: SplitResult) -> "EntraCredentials | None":
    """Only Azure's own hosts get a token unasked. Any other may be a gateway that needs no key."""
    return EntraCredentials() if (url.hostname or "").endswith(DOMAINS) else None


class EntraCredentials:
    """A bearer token. The library caches it, and renews it shortly before it expires."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._token: Callable[[], str] | None = None

    def authorize(self, target: Target, body: bytes) -> Target:
        with self._lock:
            if self._token is None:
                # Not checked sooner, since a key may come in `headers=`.
                require_extra("azure", "azure.identity", "Without AZURE_OPENAI_API_KEY, Azure")
                from azure.identity import DefaultAzureCredential, get_bearer_token_provider

                self._token = get_bearer_token_provider(DefaultAzureCredential(), _SCOPE)
            token = self._token()
        return Target(target.url, {**target.headers, "Authorization": f"Bearer {token}"}, self)

    def forget(self) -> bool:
        with self._lock:
            self._token = None
        return True
