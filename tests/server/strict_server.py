"""An old MCP server with no SDK. It prints a banner, has an odd schema, and exits at any method that it lacks."""

import json
import sys

SCHEMA = {"type": "object", "properties": {"anything": True, "word": {"type": ["string", "null"]}}}
RESULTS = {
    "initialize": {
        "protocolVersion": "2024-11-05",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "strict", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "odd.one", "inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}}]},
    "tools/call": {"content": []},
}

if __name__ == "__main__":
    print("Welcome!", flush=True)
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": RESULTS[request["method"]]}), flush=True)
