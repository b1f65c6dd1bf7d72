"""The client that the conformance suite drives: `python tests/conformance/client.py URL`."""

import json
import os
import sys

from sansio_mcp.extensions.skills import list_skills, read_skill
from sansio_mcp_adapters.threads import connect

FOR_TYPE = {"string": "text", "number": 2, "integer": 2, "boolean": True}


def arguments_for(tool):
    properties, required = tool.input_schema.get("properties", {}), tool.input_schema.get("required", [])
    return {name: FOR_TYPE.get(properties[name].get("type"), {}) for name in required}


def fill_in(form):
    fields = form.requested_schema.get("properties", {})
    return {name: FOR_TYPE[field["type"]] for name, field in fields.items() if "default" not in field}


def use_skills(client, load):
    """Reads every file, in the order listed, so only a failed verification stops it."""
    for skill in client.run(list_skills):
        for file in skill.resources if load else ():
            client.run(read_skill, skill, file.uri)


def main(url, scenario, context):
    auth = None
    if scenario.startswith("auth/"):
        from auth_client import credentials

        auth = credentials(scenario, context, url)
    callbacks = {"on_elicit": fill_in, "on_sample": lambda request: "text", "on_roots": list}
    with connect(url, name="sansio-mcp-conformance", version="1.0", auth=auth, **callbacks) as client:
        if scenario.startswith("sep-2640-"):
            return use_skills(client, load=scenario != "sep-2640-client-no-prefetch")
        tools = {tool.name: tool for tool in client.list_tools()}
        if scenario == "json-schema-ref-no-deref":
            return
        if scenario == "json-schema-2020-12-preservation":
            client.call_tool("json_schema_echo", {"schema": tools["json_schema_2020_12_tool"].input_schema})
            return
        calls = [(call["name"], call["arguments"]) for call in context.get("toolCalls", ())]
        for name, arguments in calls or [(name, arguments_for(tool)) for name, tool in tools.items()]:
            client.call_tool(name, arguments)
        if scenario == "http-standard-headers":
            for resource in client.list_resources():
                client.read_resource(resource.uri)
            for prompt in client.list_prompts():
                client.get_prompt(prompt.name)


if __name__ == "__main__":
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    main(sys.argv[-1], os.environ.get("MCP_CONFORMANCE_SCENARIO", ""), context)
