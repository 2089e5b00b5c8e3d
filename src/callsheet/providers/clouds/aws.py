"""Bedrock's regions, and Signature Version 4 with botocore's credential chain."""

import os
import re
from threading import Lock
from typing import Any
from urllib.parse import SplitResult

from callsheet.errors import UsageError
from callsheet.providers.clouds.extras import require_extra
from callsheet.providers.errors import ProviderError
from callsheet.providers.http.auth import Target, no_credentials

_REGION = r"[a-z]{2,4}(?:-[a-z]+)+-\d+"
_REGION_IN_HOST = re.compile(rf"\.({_REGION})\.(?:vpce\.)?(?:amazonaws\.com|api\.aws)")


def region() -> str:
    """The region in the environment, or else the profile's."""
    found = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    found = found or _region_of_profile()
    if not re.fullmatch(_REGION, found or ""):  # it becomes part of a host's name
        raise UsageError("Bedrock needs a region. Set AWS_REGION to one, like us-east-1.")
    return str(found)


def _region_of_profile() -> str | None:
    require_extra("aws", "botocore", "Without AWS_REGION, Bedrock")
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    try:
        found: str | None = Session().get_config_variable("region")
    except BotoCoreError as error:
        raise UsageError(f"{error}. Check AWS_PROFILE and the AWS config file.") from error
    return found


class AwsCredentials:
    """Signs for `service`. botocore renews a role's or an SSO session's keys as they run out."""

    def __init__(self, url: SplitResult, service: str) -> None:
        require_extra("aws", "botocore", "Signing requests to Bedrock")
        in_host = _REGION_IN_HOST.search(url.hostname or "")
        self._region = in_host[1] if in_host else region()
        self._service = service
        self._lock = Lock()
        self._chain: Any = None
        self._last_keys: Any = None

    def authorize(self, target: Target, body: bytes) -> Target:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        request = AWSRequest("POST", target.url, dict(target.headers), body)
        self._last_keys = keys = self._keys()
        SigV4Auth(keys, self._service, self._region).add_auth(request)
        return Target(target.url, dict(request.headers), self)

    def forget(self) -> bool:
        """Read the chain again, as another program may have put new keys in the shared file."""
        with self._lock:
            self._chain = None
        return bool(self._last_keys and self._last_keys != self._keys())

    def _keys(self) -> Any:
        from botocore.exceptions import ConnectionError, HTTPClientError
        from botocore.session import Session

        try:
            with self._lock:
                if self._chain is None:
                    session = Session()
                    session.set_config_variable("region", self._region)
                    self._chain = session.get_credentials()
                chain = self._chain
            if chain is not None:
                return chain.get_frozen_credentials()
        except Exception as error:
            transient = isinstance(error, ConnectionError | HTTPClientError)
            raise no_credentials(error, transient=transient) from error
        raise ProviderError(
            "No AWS credentials were found. Set AWS_PROFILE, AWS_ACCESS_KEY_ID or "
            'AWS_BEARER_TOKEN_BEDROCK, or pass api_key="" for a gateway that needs none',
            kind="auth",
        )


def converse_credentials(url: SplitResult) -> AwsCredentials:
    return AwsCredentials(url, "bedrock")


def messages_credentials(url: SplitResult) -> AwsCredentials:
    """Messages is served by Mantle, and also by the runtime's hosts under their own name."""
    on_runtime = "bedrock-runtime" in (url.hostname or "")
    return AwsCredentials(url, "bedrock" if on_runtime else "bedrock-mantle")
