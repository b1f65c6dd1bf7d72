"""A recording as a server. A request is matched by its method and parameters, whatever its id or its place in line."""

from collections import deque
from typing import Any

import attrs

from ..engine.revisions import CUSTOM, METHODS
from ..wire import json
from ..wire.envelope import SUBSCRIPTION_ID
from ..wire.errors import METHOD_NOT_FOUND, Misuse
from ..wire.types import Json
from .hiding import fits
from .link import as_object
from .recording import Entry, Recording

# These requests say who the client is or what it wants to hear, and may be repeated on each connection.
_OF_THE_CONNECTION = ("server/discover", "initialize", "ping", "logging/setLevel")


@attrs.define(eq=False)
class _Scene:
    """A request, and all that followed from it: the server's messages, and the client's answers to its questions."""

    request: Json
    entries: list[Entry] = attrs.Factory(list)


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _params(message: Json) -> Json:
    return _object(message.get("params"))


def _meta(members: Json) -> Json:
    return _object(members.get("_meta"))


def _substance(request: Json) -> Json:
    """The parameters by which a request is matched."""
    return {key: it for key, it in _params(request).items() if key != "_meta"}


class Tape:
    """A recording's scenes, and which of them one Pair has played."""

    def __init__(self, recording: Recording) -> None:
        if not recording.entries:
            raise Misuse("The recording is empty; give its `trace` to a client, and use that client, before `dump`.")
        self._scenes: list[_Scene] = []
        # Ids are keyed by their repr, since a file may hold one that cannot be hashed.
        unanswered: dict[str, _Scene] = {}
        by_token: dict[str, _Scene] = {}
        asking: dict[str, _Scene] = {}
        for entry in recording.entries:
            message, id = entry.message, repr(entry.message.get("id"))
            scene: _Scene | None = None
            if entry.sender == "client" and "method" not in message:
                scene = asking.pop(id, None)
            elif entry.sender == "client" and "id" in message:
                self._scenes.append(begun := _Scene(message))
                unanswered.pop(id, None)
                unanswered[id] = by_token[repr(_meta(_params(message)).get("progressToken"))] = begun
            elif entry.sender == "client":
                if message["method"] == "notifications/cancelled":
                    unanswered.pop(repr(_params(message).get("requestId")), None)
            elif "method" not in message:
                scene = unanswered.pop(id, None)
            elif message["method"] == "notifications/progress":
                scene = by_token.get(repr(_params(message).get("progressToken")))
            elif self._scenes:
                # What names no request is played with the latest one, at the point where it came.
                scene = unanswered.get(repr(_meta(_params(message)).get(SUBSCRIPTION_ID))) or self._scenes[-1]
                if "id" in message:
                    asking[id] = scene
            if scene is not None:
                scene.entries.append(entry)
        self._unplayed = deque(it for it in self._scenes if it.request["method"] not in _OF_THE_CONNECTION)

    def scene_for(self, request: Json) -> _Scene | None:
        """Scenes that match are played once each, in order. The last is repeated only if it changes nothing."""
        method, substance = request["method"], _substance(request)
        if method in _OF_THE_CONNECTION:
            return next((it for it in self._scenes if it.request["method"] == method), None)
        for scene in self._unplayed:
            if scene.request["method"] == method and fits(_substance(scene.request), substance):
                self._unplayed.remove(scene)
                return scene
        alike = [it for it in self._scenes if it.request["method"] == method]
        matching = [it for it in alike if fits(_substance(it.request), substance)]
        if matching and METHODS.get(method, CUSTOM).cacheable:
            return matching[-1]
        held = "".join(f"\n  {_shown(_substance(it.request))}" for it in alike[:20])
        missing = f"further {method}" if matching else method
        raise AssertionError(
            f"The recording has no {missing} with {_shown(substance)}; record it again. It has:{held or ' none'}"
        )


@attrs.define(eq=False)
class _Playing:
    request: Json
    recorded: Json
    entries: deque[Entry]


class Replaying:
    """One connection to a tape."""

    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._unsent: list[Json] = []
        self._playing: list[_Playing] = []
        self._answers: dict[str, Json] = {}

    def receive_data(self, data: bytes) -> None:
        for message in map(as_object, data.splitlines()):
            if "method" not in message:
                self._answers[repr(message.get("id"))] = message
            elif "id" in message:
                self._begin(message)
        self._playing = [it for it in self._playing if self._play(it)]

    def _begin(self, request: Json) -> None:
        method = request["method"]
        if (scene := self._tape.scene_for(request)) is not None:
            self._playing.append(_Playing(request, scene.request, deque(scene.entries)))
        elif method in ("ping", "logging/setLevel"):
            self._unsent.append({"jsonrpc": "2.0", "id": request["id"], "result": {}})
        else:
            error = {"code": METHOD_NOT_FOUND, "message": f"The recording has no {method}; it is of the other era."}
            self._unsent.append({"jsonrpc": "2.0", "id": request["id"], "error": error})

    def _play(self, playing: _Playing) -> bool:
        """True if it has stopped to wait for the client's answer."""
        while playing.entries:
            entry = playing.entries[0]
            if entry.sender == "client" and repr(entry.message.get("id")) not in self._answers:
                return True
            playing.entries.popleft()
            if entry.sender == "server":
                self._unsent.append(_readdressed(entry.message, playing))
                continue
            recorded, given = entry.message.get("result"), self._answers.pop(repr(entry.message.get("id")))
            if not fits(recorded, given.get("result")):
                playing.entries.clear()
                raise AssertionError(f"The client answered {_shown(given)}, but the recording has {_shown(recorded)}.")
        return False

    def data_to_send(self) -> bytes:
        messages, self._unsent = self._unsent, []
        return b"".join(json.encode(it) + b"\n" for it in messages)

    def close(self) -> None:
        self._playing.clear()


def _readdressed(message: Json, playing: _Playing) -> Json:
    """With the id and the progress token of the request in hand."""
    copy: Json = json.decode(json.encode(message))
    if "method" not in copy:
        copy["id"] = playing.request["id"]
    elif copy["method"] == "notifications/progress":
        _params(copy)["progressToken"] = _meta(_params(playing.request)).get("progressToken", "")
    for meta in _meta(_params(copy)), _meta(_object(copy.get("result"))):
        if SUBSCRIPTION_ID in meta and meta[SUBSCRIPTION_ID] == playing.recorded["id"]:
            meta[SUBSCRIPTION_ID] = playing.request["id"]
    return copy


def _shown(value: Any) -> str:
    return json.encode(value)[:400].decode(errors="replace")
