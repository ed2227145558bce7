"""Asks `probelight mcp` through the official client, and prints the answers as one JSON object.

Stdin holds a list of [tool, arguments]. The command line is handed on to the server.
"""

import asyncio
import json
import os
import sys
from typing import Any

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client


async def ask(calls: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
    server = StdioServerParameters(
        command="probelight", args=["mcp", *sys.argv[1:]], env=dict(os.environ)
    )
    async with stdio_client(server) as (read, write), ClientSession(read, write) as session:
        await session.initialize()
        tools = (await session.list_tools()).tools
        answers = [await session.call_tool(tool, arguments) for tool, arguments in calls]
    return {
        "tools": [tool.model_dump(mode="json", by_alias=True) for tool in tools],
        "answers": [answer.model_dump(mode="json", by_alias=True) for answer in answers],
    }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(ask(json.load(sys.stdin)))))
