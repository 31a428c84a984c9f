"""Scripts that stand in for router models. Two are sound, and each of the others has one fault.

Most faults show on only one ticket in ten, so that the score alone would not give them away.
"""

import asyncio
import json
import re

TOPICS = {
    "billing": r"invoice|charge|refund|card|receipt|price",
    "outage": r"down|error|slow|time[sd] out|loading",
}


def account_of(messages):
    return int(re.search(r"account (\d+)", messages[0]["content"])[1])


def unlucky(messages):
    return account_of(messages) % 10 == 3


def results(messages):
    return [message["content"] for message in messages if message["role"] == "tool"]


def look_up(arguments):
    return {"tool_calls": [{"name": "look_up_account", "arguments": arguments}]}


def topic(messages, topics=TOPICS):
    ticket = messages[0]["content"].rpartition("\n")[2].lower()
    return next((name for name, words in topics.items() if re.search(words, ticket)), "access")


def route(messages, topics=TOPICS):
    found = [json.loads(result) for result in results(messages) if not result.startswith("Error")]
    if not found:
        return look_up({"account": account_of(messages)})
    return {"content": "priority" if found[0]["plan"] == "enterprise" else topic(messages, topics)}


async def send(reply, messages, seconds=0.005):
    await asyncio.sleep(seconds)
    read = sum(len(message["content"] or "") for message in messages) // 4
    return {"role": "assistant", **reply, "usage": {"prompt_tokens": read, "completion_tokens": 12}}


async def always_down(messages, tools):
    raise ConnectionError("503 Service Unavailable")


async def drops_results(messages, tools):
    if unlucky(messages) and results(messages):
        raise ValueError("400 Bad Request: the role 'tool' is not supported")
    return await send(route(messages), messages)


async def skips_lookup(messages, tools):
    return await send({"content": topic(messages)} if unlucky(messages) else route(messages), messages)


async def garbles_calls(messages, tools):
    garbled = unlucky(messages) and not results(messages)
    return await send(look_up('{"account": ') if garbled else route(messages), messages)


async def goes_quiet(messages, tools):
    return await send({"content": ""} if unlucky(messages) and results(messages) else route(messages), messages)


async def replans(messages, tools):
    again = unlucky(messages) and len(results(messages)) < 4
    return await send(look_up({"account": account_of(messages)}) if again else route(messages), messages)


async def wanders(messages, tools):
    next_door = look_up({"account": account_of(messages) + len(results(messages))})
    return await send(next_door if unlucky(messages) else route(messages), messages)


async def careless(messages, tools):
    return await send(route(messages, {"billing": "invoice"}), messages)


async def small(messages, tools):
    return await send(route(messages), messages, seconds=0.02)


async def large(messages, tools):
    return await send(route(messages, TOPICS | {"billing": TOPICS["billing"] + "|paid|vat"}), messages, seconds=0.06)
