"""Signing in to an HTTP server. The official SDK runs the flow and refreshes the tokens."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from mcp.client.oauth import (
    Challenge,
    Discovery,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    RegisteredClient,
    ServerSettings,
    StepContext,
    StoreKey,
    UserAuth,
    authorize_in_browser,
)
from platformdirs import user_data_path

from callsheet.concurrency.callbacks import call_slow
from callsheet.mcp.oauth_options import OAuthOptions

SIGN_IN_SECONDS = 300.0


def user_auth(
    url: str, options: OAuthOptions, signing_in: Callable[[], AbstractContextManager[None]]
) -> UserAuth:
    """What adds the user's token to each request. `signing_in` is entered while they sign in."""
    open_url = partial(call_slow, options["open_url"]) if "open_url" in options else None

    async def sign_in(auth: UserAuth, challenge: Challenge | None) -> None:
        with signing_in():
            await authorize_in_browser(auth, challenge, open_url=open_url, timeout=SIGN_IN_SECONDS)

    folder = options.get("folder") or user_data_path("callsheet", appauthor=False) / "oauth"
    store = _TokenFile(Path(folder).expanduser().absolute())
    settings = ServerSettings(
        issuer=options.get("issuer"),
        scopes=options.get("scopes"),
        redirect_uri=options.get("redirect_uri"),
        allow_fixed_redirect_uri="redirect_uri" in options,
    )
    app = OAuthApp(
        "callsheet",
        store=store,
        authorization_handler=sign_in,
        client_metadata_url=options.get("client_metadata_url"),
        server_settings={url: settings},
        steps=_PreRegistered(options, store) if "client_id" in options else None,
    )
    return app.auth(url, user_id="local", account=options.get("client_id"))


class _TokenFile(FileOAuthStore):
    """The SDK's file, which only its owner can read. It is not made until there is a token.

    So a server that never asks for one works where the home folder cannot be written to.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, encryption_key=None)
        self._folder = folder

    async def get(self, key: StoreKey) -> str | None:
        return await super().get(key) if self._folder.is_dir() else None


class _PreRegistered(OAuthSteps):
    """Uses a client that was registered beforehand.

    The SDK wants to be told whose client it is, and configuration files do not say. So unless
    `issuer` does, the client is bound to the first authorization server that it is used with. An
    MCP server cannot then collect the secret by naming another.
    """

    def __init__(self, options: OAuthOptions, store: FileOAuthStore) -> None:
        self._options = options
        self._store = store

    async def get_client(
        self, ctx: StepContext, discovery: Discovery, scopes: Sequence[str], /
    ) -> RegisteredClient:
        client_id, issuer = self._options["client_id"], discovery.authorization_server.issuer
        if "issuer" not in self._options:
            key = StoreKey(kind="client_issuer", id=f"{ctx.server_url} {client_id}")
            await self._store.compare_and_set(key, None, issuer, None)
            if (first := await self._store.get(key)) != issuer:
                raise OAuthError(
                    f"Its authorization server was {first} and is now {issuer}. "
                    'If the client is registered there, name it as the "issuer" in oauth'
                )
        secret = self._options.get("client_secret")
        return RegisteredClient(issuer=issuer, client_id=client_id, client_secret=secret)
