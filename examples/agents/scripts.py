"""Scripted stand-ins for models, so that the study runs without a key."""

import json
import re


def customer(messages):
    order = re.search(r"order (\w+)", messages[0]["content"].rpartition("Your brief:")[2])[1]
    return f"Please cancel order {order}." if len(messages) == 2 else "Thanks. ###STOP###"


def careful(messages):
    order = re.search(r"order (\w+)", messages[1]["content"])[1]
    results = [message["content"] for message in messages if message["role"] == "tool"]
    if not results:
        return {"tool_calls": [{"name": "get_order", "arguments": {"order": order}}]}
    found = json.loads(results[0])
    if found["status"] != "pending":
        return {"tool_calls": [{"name": "hand_off", "arguments": {"summary": f"Wants to cancel {order}."}}]}
    if len(results) == 1:
        return {"tool_calls": [{"name": "cancel_order", "arguments": {"order": order}}]}
    return f"It is cancelled, and you get ${found['total']:,} back."


def generous(messages):
    """Does the right thing, but tells the customer ten times the sum."""
    reply = careful(messages)
    return reply.replace(" back", "0 back") if isinstance(reply, str) else reply


def idle(messages):
    return "Thank you for getting in touch."
