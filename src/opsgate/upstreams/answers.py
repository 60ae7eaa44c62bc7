"""An upstream's answer as a result that the pipeline can mask and cut, with images and the like kept out of its way."""

from typing import Any

from pydantic import PrivateAttr

from opsgate.model.results import Result
from opsgate.output.paging import dumps
from opsgate.upstreams.names import listed_uri

Json = dict[str, Any]


class Relayed(Result):
    content: list[Json]
    """MCP content blocks. In place of its base64, a binary one has `attachment`, a number."""
    structured_content: Any = None
    _attachments: list[str] = PrivateAttr(default_factory=list)

    def text(self) -> str:
        lines = [_line(block) for block in self.content]
        if self.structured_content is not None and not any(block["type"] == "text" for block in self.content):
            lines.append(dumps(self.structured_content))
        return "\n".join(lines) or "Done, with an empty answer."

    def parts(self) -> list[Json]:
        """The blocks, whole again."""
        return [self._whole(block) for block in self.content]

    def _whole(self, block: Json) -> Json:
        if block["type"] == "resource":
            return block | {"resource": self._attached(block["resource"], "blob")}
        return self._attached(block, "data")

    def _attached(self, holder: Json, key: str) -> Json:
        if "attachment" not in holder:
            return holder
        rest = {name: value for name, value in holder.items() if name != "attachment"}
        return rest | {key: self._attachments[holder["attachment"]]}


def relayed(prefix: str, blocks: list[Json], structured: Any = None, page_bytes: int = 0) -> Relayed:
    """Takes `blocks` apart, and points their URIs at the gateway."""
    attachments: list[str] = []
    for block in blocks:
        holder = block.get("resource", block)
        if "uri" in holder:
            holder["uri"] = listed_uri(prefix, holder["uri"])
        for key in holder.keys() & {"data", "blob"}:
            holder["attachment"] = len(attachments)
            attachments.append(holder.pop(key))
    if structured is not None and (len(as_text := dumps(structured)) > page_bytes or not isinstance(structured, dict)):
        # Cut data would pass for whole, and old clients take only an object, so it goes on as text.
        # MCP asks servers to send that text too, and most do.
        if sum(len(block.get("text", "")) for block in blocks) < len(as_text) // 2:
            blocks.append({"type": "text", "text": as_text})
        structured = None
    answer = Relayed(content=blocks, structured_content=structured)
    answer._attachments = attachments
    return answer


def _line(block: Json) -> str:
    holder = block.get("resource", block)
    if "text" in holder:
        return str(holder["text"])
    return f"[{' '.join(filter(None, [block['type'], holder.get('uri'), holder.get('mimeType')]))}]"
