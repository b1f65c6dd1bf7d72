"""The bare engine, on both ends of a multiprocessing pipe."""

from multiprocessing import Pipe, Process
from multiprocessing.connection import Connection

from sansio_mcp import App, ClientConnection, Error, Response

app = App("calc")


@app.tool
def add(a: int, b: int) -> int:
    return a + b


def serve(pipe: Connection) -> None:
    server = app.connection()
    while message := pipe.recv_bytes():
        for event in server.receive_message(message):
            app.handle(server, event)
        for reply in server.messages_to_send():
            pipe.send_bytes(reply)


def call(pipe: Connection) -> Response | Error:
    client = ClientConnection(name="host", version="1.0")
    client.request("tools/call", {"name": "add", "arguments": {"a": 1, "b": 2}})
    while True:
        for message in client.messages_to_send():
            pipe.send_bytes(message)
        for event in client.receive_message(pipe.recv_bytes()):
            if isinstance(event, Response | Error):
                return event


if __name__ == "__main__":
    ours, theirs = Pipe()
    Process(target=serve, args=[theirs]).start()
    outcome = call(ours)
    ours.send_bytes(b"")
    print(outcome.result["content"][0]["text"] if isinstance(outcome, Response) else outcome.error)
