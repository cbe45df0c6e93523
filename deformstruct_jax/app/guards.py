"""Access control: every request needs a loopback Host, a matching Origin, and the token or its cookie."""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port is valid, because an SSH tunnel may forward from another one.
_LOOPBACK_HOST = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\])(?::(?P<port>\d{1,5}))?", re.IGNORECASE)
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
}


def _is_equal(candidate: str, secret: str) -> bool:
    return secrets.compare_digest(candidate.encode(errors="replace"), secret.encode())


class AccessGuard:
    """ASGI middleware that responds with 403 to unauthorized requests, and sets the security headers."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self.token = secrets.token_urlsafe(24)
        self._single_use_token: str | None = None

    def create_single_use_token(self) -> str:
        """Return a token for a browser's command line, which other users of the machine can read."""
        self._single_use_token = secrets.token_urlsafe(24)
        return self._single_use_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, cookie = HTTPConnection(scope), None

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS)
                if cookie:
                    headers.append("Set-Cookie", f"{cookie}; HttpOnly; Path=/; SameSite=Strict")
            await send(message)

        try:
            cookie = self._authorize_request(request)
        except PermissionError as error:
            await PlainTextResponse(str(error), 403)(scope, receive, send_with_headers)
        else:
            await self.app(scope, receive, send_with_headers)

    def _authorize_request(self, request: HTTPConnection) -> str | None:
        """Return the cookie to set, if any, or raise `PermissionError`."""
        host = request.headers.get("host", "")
        if not (match := _LOOPBACK_HOST.fullmatch(host)):
            raise PermissionError("The Host header must be 127.0.0.1, localhost or [::1].")
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            raise PermissionError("The Origin header does not match the Host header.")
        # Browsers share cookies between ports, so each port needs its own name.
        cookie_name = f"deformstruct-{match['port'] or 80}"
        token = request.query_params.get("token", "")
        if self._single_use_token and _is_equal(token, self._single_use_token):
            self._single_use_token, token = None, self.token
        if _is_equal(token, self.token):
            return f"{cookie_name}={self.token}"
        # A page on another local port is same-site: its requests have the cookie, and may omit Origin.
        is_same_origin = request.headers.get("sec-fetch-site", "none") in ("same-origin", "none")
        if is_same_origin and _is_equal(request.cookies.get(cookie_name, ""), self.token):
            return None
        raise PermissionError("Missing or invalid token. Open the URL that `deformstruct annotate` printed.")
