"""Two agents that test the tasks themselves: one must pass them all, and the other none."""

from pathlib import Path

TASKS = Path(__file__).parent / "tasks"


def reference(messages):
    if messages[-1]["role"] == "tool":
        return "Done."
    for instructions in TASKS.glob("*/instructions.md"):
        if instructions.read_text("utf-8").strip() in messages[-1]["content"]:
            script = instructions.with_name("solution.sh").read_text("utf-8")
            return {"tool_calls": [{"name": "shell", "arguments": {"command": script}}]}
    return "I do not know this task."


def idle():
    return "Done."
