"""The official Python client, with tasks added through its own extension interface."""

import asyncio
from typing import Any, ClassVar, Literal

import mcp
from mcp.client.extension import ClientExtension, ResultClaim
from pydantic import TypeAdapter

from tests.schemas import NEWEST

URI = "notes://a"


class AboutTask(mcp.types.Request[dict[str, Any], str]):
    name_param: ClassVar[str] = "taskId"


class Created(mcp.types.Result):
    result_type: Literal["task"]
    task_id: str


async def send(session, method, **params):
    return await session.send_request(AboutTask(method=method, params=params), TypeAdapter(dict))


async def wait(created, context):
    while "result" not in (task := await send(context.session, "tasks/get", taskId=created.task_id)):
        answers = {key: {"action": "accept"} for key in task.get("inputRequests", ())}
        await send(context.session, "tasks/update", taskId=created.task_id, inputResponses=answers)
        await asyncio.sleep(0.02)
    return mcp.types.CallToolResult.model_validate(task["result"])


class Tasks(ClientExtension):
    identifier = "io.modelcontextprotocol/tasks"

    def claims(self):
        return [ResultClaim(result_type="task", model=Created, resolve=wait)]


async def use(url, version):
    changed = []

    async def accept(context, params):
        return mcp.types.ElicitResult(action="accept")

    async def hear(message):
        if getattr(message, "method", None) == "notifications/resources/updated":
            changed.append(str(message.params.uri))

    mode = "auto" if version == NEWEST else "legacy"
    options = {"elicitation_callback": accept, "message_handler": hear, "extensions": [Tasks()]}
    async with asyncio.timeout(30), mcp.Client(url, mode=mode, **options) as client:
        confirmed = (await client.call_tool("remove")).content[0].text
        if version == NEWEST:
            async with client.listen(resource_subscriptions=[URI]) as changes:
                await client.call_tool("touch", {"uri": URI})
                changed.append(str((await anext(changes)).uri))
            task = (await client.call_tool("ask")).content[0].text
        else:
            await client.subscribe_resource(URI)
            while not changed:  # it opens its stream in the background
                await client.call_tool("touch", {"uri": URI})
            task = None  # it refuses the older form's results, so there it is the TypeScript client that runs a task
        return [client.protocol_version, confirmed, changed[0], task]
