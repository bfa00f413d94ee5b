"""A back end with a tool of its own and an approval. It needs only Python's standard library.

ONBOOK_URL=http://127.0.0.1:7420 ONBOOK_TOKEN=... python3 backend.py "Refund order 17"
"""

import json
import os
import sys
import uuid
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

URL = os.environ.get("ONBOOK_URL", "http://127.0.0.1:7420")
REFUND = {
    "name": "refund",
    "description": "Refunds an order.",
    "parameters": {"type": "object", "properties": {"order": {"type": "integer"}}},
}


def post(path: str, body: object, key: str | None = None) -> Any:
    headers = {"Authorization": f"Bearer {os.environ['ONBOOK_TOKEN']}"}
    headers["Content-Type"] = "application/json"
    if key:
        headers["Idempotency-Key"] = key
    try:
        with urlopen(Request(f"{URL}/v1{path}", json.dumps(body).encode(), headers)) as response:
            return json.load(response)
    except HTTPError as error:
        sys.exit(json.load(error)["error"]["message"])


def answer(request: dict[str, Any]) -> dict[str, Any]:
    """Asks the person at the keyboard for an approval, or runs the tool."""
    if request["kind"] == "approval":
        return {"allow": input(f"Allow {request['tool']} {request['arguments']}? [y/N] ") == "y"}
    return {"result": f"Order {request['arguments'].get('order')} is refunded."}


def main(prompt: str) -> None:
    session = post("/sessions", {"user": "ann", "tools": [REFUND]})
    key = str(uuid.uuid4())
    while True:
        # With the same key, this waits for the same turn again.
        turn = post(f"/sessions/{session['id']}/turns", {"prompt": prompt}, key)
        if turn["state"] != "waiting":
            break
        for request in turn["inputs"]:
            post(f"/inputs/{request['id']}", answer(request))
    if turn["error"]:
        sys.exit(turn["error"]["message"])
    print(turn["text"])


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]))
