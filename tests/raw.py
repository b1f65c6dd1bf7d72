"""Messages written by hand, for tests that must send what our own client would not."""

import json

META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
}
CONFIRM = {
    "method": "elicitation/create",
    "params": {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}},
}


def line(**message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"


def request(method, id=1, meta=None, **params):
    return line(id=id, method=method, params={**params, "_meta": {**META, **(meta or {})}})


def call(name, id=1, meta=None, **arguments):
    return request("tools/call", id, meta, name=name, arguments=arguments)


def cancel(id):
    return line(method="notifications/cancelled", params={"requestId": id})


def initialize(version="2025-11-25", id=0):
    params = {
        "protocolVersion": version,
        "capabilities": {"elicitation": {}},
        "clientInfo": {"name": "t", "version": "1"},
    }
    return line(id=id, method="initialize", params=params)


def sent(connection):
    return [json.loads(message) for message in connection.data_to_send().splitlines()]
