"""The part of the endpoint that only upstreams need: their resources and prompts, and news of changed lists."""

import asyncio
from collections.abc import Callable
from typing import Any

import mcp_types as t
from mcp import MCPError
from mcp.server import Server
from mcp.server.subscriptions import (
    ListenHandler,
    PromptsListChanged,
    ResourcesListChanged,
    ServerEvent,
    ToolsListChanged,
)

from opsgate.gateway import Gateway
from opsgate.output.reply import Reply
from opsgate.safety.policy import Caller
from opsgate.server.asking import Request
from opsgate.server.calling import Params, answer
from opsgate.upstreams import SEPARATOR
from opsgate.upstreams.answers import Json
from opsgate.upstreams.catalog import Catalog
from opsgate.upstreams.handlers import Proxy
from opsgate.upstreams.names import SCHEME, listed_name, listed_uri, split_uri
from opsgate.upstreams.pool import Upstream, UpstreamPool


class Relay:
    def __init__(
        self, server: Server[Any], gateway: Gateway, upstreams: UpstreamPool, who: Callable[[], Caller]
    ) -> None:
        self._gateway = gateway
        self._upstreams = upstreams
        self._who = who
        self.listeners = ListenHandler(self)
        server.add_request_handler("resources/list", t.PaginatedRequestParams, self._list_resources)
        server.add_request_handler("resources/templates/list", t.PaginatedRequestParams, self._list_templates)
        server.add_request_handler("resources/read", t.ReadResourceRequestParams, self._read_resource)
        server.add_request_handler("subscriptions/listen", t.SubscriptionsListenRequestParams, self.listeners)
        server.add_notification_handler("notifications/initialized", t.NotificationParams, self._notify_old_client)

    async def list_prompts(self) -> list[t.Prompt]:
        return [
            t.Prompt.model_validate(prompt | {"name": listed_name(upstream.prefix, prompt["name"])})
            for upstream in await self._open(lambda upstream: upstream.prompts)
            for prompt in upstream.catalog.prompts
        ]

    async def get_prompt(
        self, request: Request, params: t.GetPromptRequestParams
    ) -> t.GetPromptResult | t.InputRequiredResult | None:
        """None if no upstream has it."""
        if (upstream := self._upstreams.by_prefix.get(params.name.partition(SEPARATOR)[0])) is None:
            return None
        await upstream.start().settled(self._gateway.config.file.limits.timeout)
        for prompt in upstream.catalog.prompts:
            if listed_name(upstream.prefix, prompt["name"]) == params.name:
                arguments = {"name": prompt["name"], "arguments": params.arguments or {}}
                parts = await self._parts(request, params, upstream.prompts, arguments)
                if isinstance(parts, t.InputRequiredResult):
                    return parts
                messages = [{"role": part.pop("role"), "content": part} for part in map(dict, parts)]
                return t.GetPromptResult.model_validate(
                    {"description": prompt.get("description"), "messages": messages}
                )
        return None

    async def _list_resources(self, request: Request, params: t.PaginatedRequestParams) -> t.ListResourcesResult:
        found = await self._listed(lambda catalog: catalog.resources, "uri")
        return t.ListResourcesResult.model_validate({"resources": found})

    async def _list_templates(
        self, request: Request, params: t.PaginatedRequestParams
    ) -> t.ListResourceTemplatesResult:
        found = await self._listed(lambda catalog: catalog.resource_templates, "uriTemplate")
        return t.ListResourceTemplatesResult.model_validate({"resourceTemplates": found})

    async def _read_resource(
        self, request: Request, params: t.ReadResourceRequestParams
    ) -> t.ReadResourceResult | t.InputRequiredResult:
        prefix, uri = split_uri(params.uri)
        if (upstream := self._upstreams.by_prefix.get(prefix)) is None:
            starts = ", ".join(f"{SCHEME}{known}/" for known in self._upstreams.by_prefix)
            raise MCPError(t.INVALID_PARAMS, f"No such resource. A resource's URI starts with one of: {starts}")
        parts = await self._parts(request, params, upstream.resources, {"uri": uri})
        if isinstance(parts, t.InputRequiredResult):
            return parts
        return t.ReadResourceResult.model_validate({"contents": [part["resource"] for part in parts]})

    async def _listed(self, entries_of: Callable[[Catalog], list[Json]], uri_key: str) -> list[Json]:
        return [
            self._gateway.masker.value(entry | {uri_key: listed_uri(upstream.prefix, entry[uri_key])})
            for upstream in await self._open(lambda upstream: upstream.resources)
            for entry in entries_of(upstream.catalog)
        ]

    async def _open(self, proxy_of: Callable[[Upstream], Proxy]) -> list[Upstream]:
        await self._upstreams.settled()
        registry, caller = self._gateway.registry, self._who()
        return [each for each in self._upstreams.by_prefix.values() if registry.is_open(proxy_of(each).action, caller)]

    async def _parts(
        self, request: Request, params: Params, proxy: Proxy, arguments: Json
    ) -> list[Json] | t.InputRequiredResult:
        reply = await answer(self._gateway, self._who(), request, params, proxy.name, arguments)
        if not isinstance(reply, Reply):
            return reply
        if reply.error:
            callers_fault = reply.error.kind in ("invalid_input", "denied", "approval_required")
            raise MCPError(t.INVALID_PARAMS if callers_fault else t.INTERNAL_ERROR, reply.error.text())
        return reply.parts or []

    def subscribe(self, listener: Callable[[ServerEvent], None]) -> Callable[[], None]:
        """With `publish`, the SDK's `SubscriptionBus`, through which new clients ask for news."""

        def tell() -> None:
            for event in (ToolsListChanged(), PromptsListChanged(), ResourcesListChanged()):
                listener(event)

        self._upstreams.watchers.add(tell)
        return lambda: self._upstreams.watchers.discard(tell)

    async def publish(self, event: ServerEvent) -> None:
        self._upstreams.changed()

    async def _notify_old_client(self, request: Request, params: t.NotificationParams) -> None:
        """An old client is told without asking. The SDK cancels this handler when the session ends."""
        changed = asyncio.Event()
        unsubscribe = self.subscribe(lambda _: changed.set())
        try:
            while await changed.wait():
                changed.clear()
                await request.session.send_tool_list_changed()
                await request.session.send_prompt_list_changed()
                await request.session.send_resource_list_changed()
        finally:
            unsubscribe()
