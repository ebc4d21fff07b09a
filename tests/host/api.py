"""A client of the server's API."""

import http.client
import json
from typing import Any

from waiting import TIMEOUT, Failure

SERVER = "192.0.2.10"
Record = dict[str, Any]


def request(method: str, path: str, body: Record | None = None) -> Any:
    connection = http.client.HTTPConnection(SERVER, 9696, timeout=TIMEOUT)
    try:
        connection.request(method, path, body and json.dumps(body), {"Content-Type": "application/json"})
        answer = connection.getresponse()
        text = answer.read().decode()
    finally:
        connection.close()
    if answer.status >= 300:
        raise Failure(f"{method} {path} {body}: {answer.status} {text}")
    return json.loads(text)


def create(collection: str, kind: str, fields: Record) -> Record:
    return request("POST", f"/v2.0/{collection}", {kind: fields})[kind]


def status(collection: str, record: Record) -> str:
    (found,) = request("GET", f"/v2.0/{collection}/{record['id']}").values()
    return found["status"]
