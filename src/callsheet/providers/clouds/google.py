"""Vertex's addresses, and tokens from Google's application default credentials."""

import os
import re
from threading import Lock
from typing import Any
from urllib.parse import SplitResult, quote

from callsheet.errors import UsageError
from callsheet.providers.clouds.extras import require_extra
from callsheet.providers.http.auth import Target, no_credentials

# Stands in a URL for the project of the credentials, which can take a request to find.
_OWN_PROJECT = "/projects/{project}/"
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_NO_PROJECT = "Vertex needs a project. Set GOOGLE_CLOUD_PROJECT."


def address(base_url: str | None, *, claude: bool, has_key: bool) -> str:
    """The URL up to `/publishers`. A `base_url` that names a project is already that."""
    if base_url and "/projects/" in base_url:
        return base_url
    location = _variable("CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION", claude) or "global"
    project = _variable("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT", claude)
    if not re.fullmatch(r"[a-z0-9-]+", location):  # it becomes part of a host's name
        raise UsageError(
            f"{location!r} is not a location. Set GOOGLE_CLOUD_LOCATION (or, for Claude, "
            "CLOUD_ML_REGION) to one, like global or us-east5."
        )
    if has_key and not project:
        raise UsageError(_NO_PROJECT)
    root, mark, query = (base_url or f"https://{_host(location)}").partition("?")
    root = root.rstrip("/")
    if not root.endswith(("/v1", "/v1beta1")):
        root += "/v1" if claude else "/v1beta1"
    return f"{root}{_path(project) if project else _OWN_PROJECT}locations/{location}{mark}{query}"


def _variable(of_anthropic: str, of_google: str, claude: bool) -> str | None:
    return (claude and os.environ.get(of_anthropic)) or os.environ.get(of_google)


def _host(location: str) -> str:
    if location in ("us", "eu"):
        return f"aiplatform.{location}.rep.googleapis.com"
    return f"{'' if location == 'global' else f'{location}-'}aiplatform.googleapis.com"


def _path(project: str) -> str:
    return f"/projects/{quote(project, safe=':')}/"


class GoogleCredentials:
    """A bearer token, refreshed shortly before it expires."""

    def __init__(self, url: SplitResult) -> None:
        require_extra("google", "google.auth", "Without api_key=, Vertex")
        self._lock = Lock()
        self._credentials: Any = None
        self._project: str | None = None

    def authorize(self, target: Target, body: bytes) -> Target:
        import google.auth
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.auth.transport.requests import Request

        try:
            with self._lock:  # so that many requests at once cause one refresh
                if self._credentials is None:
                    self._credentials, self._project = google.auth.default(scopes=[_SCOPE])
                credentials = self._credentials
                if not credentials.valid:
                    credentials.refresh(Request())
        except GoogleAuthError as error:
            transient = isinstance(error, TransportError) or error.retryable
            raise no_credentials(error, transient=transient) from error
        headers = {"Authorization": f"Bearer {credentials.token}"}
        if credentials.quota_project_id:
            headers["x-goog-user-project"] = credentials.quota_project_id
        if _OWN_PROJECT in target.url and not self._project:
            raise UsageError(_NO_PROJECT)
        url = target.url.replace(_OWN_PROJECT, _path(self._project or ""), 1)
        return Target(url, headers | dict(target.headers), self)

    def forget(self) -> bool:
        with self._lock:
            self._credentials = None
        return True
