"""One repository of a registry, through the OCI distribution API."""

import asyncio
import base64
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode, urljoin, urlsplit
from urllib.request import parse_http_list, parse_keqv_list

from opsgate_homelab.registries.errors import NoConnection, RegistryError
from opsgate_homelab.registries.network import HostHttp, HttpAnswer, is_loopback

Login = Mapping[str, str]
"""`username` and `password`, or `identitytoken`, or nothing."""

TAGS_PER_PAGE = 1000
MAX_PAGES = 50
MAX_TAGS = 100_000
MAX_REDIRECTS = 3

DOCKER_HUB = "registry-1.docker.io"
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json, application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json"
)
_DIGEST = re.compile(r"sha(256|512):[0-9a-f]{64,128}")
_NEXT_PAGE = re.compile(r'<([^>]*)>\s*;\s*rel="?next"?')


def split_name(repository: str) -> tuple[str, str]:
    """The registry's address and the path in it, as Docker reads a name such as `nginx` or `ghcr.io/me/app`."""
    from docker import auth  # `engine_of` has imported the package by now

    registry, path = auth.split_repo_name(repository)
    if auth.resolve_index_name(registry) != auth.INDEX_NAME:
        return registry, path
    return DOCKER_HUB, path if "/" in path else f"library/{path}"


def is_on_loopback(registry: str) -> bool:
    return is_loopback(urlsplit(f"//{registry}").hostname)


class Repository:
    """Each method raises `RegistryError` if it gets no answer. The login is read only if the registry asks for one."""

    def __init__(
        self, http: HostHttp, name: str, read_login: Callable[[], Awaitable[Login]], *, is_insecure: bool = False
    ) -> None:
        """`is_insecure` is the engine's word for a registry that may be spoken to without TLS."""
        self._http = http
        self._read_login = read_login
        self.registry, self._path = split_name(name)
        self._is_on_loopback = is_on_loopback(self.registry)
        self._scheme = "http" if self._is_on_loopback or is_insecure else "https"
        self._authorization: str | None = None
        self._authorizing = asyncio.Lock()

    async def digest(self, tag: str) -> str:
        """By a HEAD request, which Docker Hub does not count as a pull."""
        answer = await self._ask("HEAD", f"manifests/{quote(tag, ':')}")
        digest = answer.headers.get("docker-content-digest", "")
        if not _DIGEST.fullmatch(digest):
            raise RegistryError("it names no digest")
        return digest

    async def tag_pages(self) -> AsyncIterator[list[str]]:
        query, count = f"n={TAGS_PER_PAGE}", 0
        for _ in range(MAX_PAGES):
            answer = await self._ask("GET", f"tags/list?{query}")
            tags = (await _json(answer)).get("tags") or []
            if not isinstance(tags, list):
                raise RegistryError("its answer is no list of tags")
            yield [tag for tag in tags if isinstance(tag, str)]
            following = _NEXT_PAGE.search(answer.headers.get("link", ""))
            if not following:
                return
            # Only its query is taken, so that no link leads the token elsewhere.
            query, count = following[1].partition("?")[2], count + len(tags)
            if count >= MAX_TAGS:
                break
        raise RegistryError(f"it has more than the {count} tags that were read")

    async def manifest(self, digest: str) -> dict[str, Any]:
        """Docker Hub counts this as a pull."""
        return await _json(await self._ask("GET", f"manifests/{quote(digest, ':')}"))

    async def config(self, digest: str) -> dict[str, Any]:
        return await _json(await self._ask("GET", f"blobs/{quote(digest, ':')}"))

    async def _ask(self, method: str, target: str) -> HttpAnswer:
        sent = self._authorization
        answer = await self._send(method, target)
        if answer.status == 401:
            async with self._authorizing:
                if self._authorization == sent:
                    self._authorization = await self._meet(answer.headers.get("www-authenticate", ""))
            answer = await self._send(method, target)
        for _ in range(MAX_REDIRECTS):
            if answer.status not in (301, 302, 303, 307, 308):
                break
            url = self._checked(answer.url, answer.headers.get("location", ""))
            is_own = url.startswith(f"{self._scheme}://{self.registry}/")
            answer = await self._http.request(method, url, self._headers() if is_own else {"Accept": _MANIFEST_TYPES})
        if answer.status != 200:
            raise RegistryError(f"it answers with HTTP {answer.status}")
        return answer

    async def _send(self, method: str, target: str) -> HttpAnswer:
        """Where plain HTTP is allowed, a registry may still want TLS. It then answers with 400, or hangs up."""
        place = f"{self.registry}/v2/{quote(self._path)}/{target}"
        if self._scheme == "http":
            try:
                answer = await self._http.request(method, f"http://{place}", self._headers())
            except NoConnection:
                raise
            except RegistryError as error:
                plain_error = error
            else:
                if answer.status != 400:
                    return answer
                plain_error = RegistryError("it answers with HTTP 400")
            with suppress(RegistryError):
                answer = await self._http.request(method, f"https://{place}", self._headers())
                self._scheme = "https"
                return answer
            raise plain_error
        return await self._http.request(method, f"https://{place}", self._headers())

    def _headers(self) -> dict[str, str]:
        headers = {"Accept": f"{_MANIFEST_TYPES}, application/json"}
        return headers | {"Authorization": self._authorization} if self._authorization else headers

    async def _meet(self, challenge: str) -> str:
        """The Authorization header that the registry's own challenge asks for."""
        kind, _, rest = challenge.partition(" ")
        login = await self._read_login()
        if kind.lower() == "basic" and "password" in login:
            return _basic(login)
        pairs = parse_keqv_list([pair for pair in parse_http_list(rest) if pair.partition("=")[2]])
        if kind.lower() != "bearer" or "realm" not in pairs:
            raise RegistryError("it wants a login")
        return f"Bearer {await self._token(self._checked('', pairs['realm']), pairs.get('service', ''), login)}"

    async def _token(self, realm: str, service: str, login: Login) -> str:
        wanted = {"service": service, "scope": f"repository:{self._path}:pull"}
        if refresh_token := login.get("identitytoken"):
            form = {**wanted, "grant_type": "refresh_token", "refresh_token": refresh_token, "client_id": "opsgate"}
            headers = {"Content-Type": "application/x-www-form-urlencoded"}
            answer = await self._http.request("POST", realm, headers, urlencode(form).encode())
        else:
            headers = {"Authorization": _basic(login)} if "password" in login else {}
            answer = await self._http.request(
                "GET", f"{realm}{'&' if '?' in realm else '?'}{urlencode(wanted)}", headers
            )
        if answer.status != 200:
            raise RegistryError(f"its token service answers with HTTP {answer.status}")
        granted = await _json(answer)
        token = granted.get("token") or granted.get("access_token")
        if not (isinstance(token, str) and token.isascii()):
            raise RegistryError("its token service gives no token")
        return token

    def _checked(self, base: str, reference: str) -> str:
        """A URL that the registry named. Another party needs TLS, and only a registry on loopback may name loopback."""
        with suppress(ValueError):
            url = urljoin(base, reference)
            parts = urlsplit(url)
            if is_loopback(parts.hostname):
                is_allowed = self._is_on_loopback and parts.scheme in ("http", "https")
            else:
                is_allowed = parts.scheme == "https" or url.startswith(f"{self._scheme}://{self.registry}/")
            if is_allowed and url.isascii():
                return url
        raise RegistryError("it points to an address that is not safe to follow")


def _basic(login: Login) -> str:
    return "Basic " + base64.b64encode(f"{login.get('username', '')}:{login['password']}".encode()).decode()


async def _json(answer: HttpAnswer) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(found := await asyncio.to_thread(json.loads, answer.body), dict):
            return found
    raise RegistryError("its answer is no JSON object")
