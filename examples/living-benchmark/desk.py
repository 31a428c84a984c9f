"""Plays a help desk: `python desk.py WEEK` writes that week's synthetic tickets to export.csv.

From week 2 on, 40 short lookups are archived and 40 long troubleshooting tickets are added.
"""

import csv
import json
import random
import sys
from collections import Counter
from pathlib import Path

from routers import QUEUES

HERE = Path(__file__).parent
CUSTOMERS = ["Acme Corp", "ACME", "アクメ", "Example Freight", "示例货运", "Sample and Sons"]
OPENINGS = {
    "lookup": ["where do I find our {}", "can you send the link to my {}", "who looks after the {}"],
    "troubleshoot": ["something has gone wrong with our {}", "we keep getting an error about the {}"],
    "dispute": ["we do not accept your decision on the {}", "we want our complaint about the {} reopened"],
    "legal": ["our counsel asks for all records of the {}", "a court order concerns the {}"],
}
DETAILS = [
    "It began after the last update",
    "Two colleagues see the same thing",
    "We wrote about this last month and heard nothing",
    "Nothing has changed on our side",
    "Our quarter closes on Friday",
    "Your chat assistant could not help",
    "Screenshots are available on request",
    "The branch office is affected as well",
    "Please answer by mail, as the phones are down",
]
# Each layer repeats a pattern of kinds: the topic is plain (p), buried (b), followed by an aside (a), or vague (v).
PATTERNS = {
    "lookup": "pppppppppppppppaaabv",
    "troubleshoot": "ppppppppppaabbbbbvvv",
    "dispute": "ppppppppppppppaabbvv",
    "legal": "ppppppppabbb",
}


def kind_of(intent, number):
    return PATTERNS[intent][number % len(PATTERNS[intent])]


def ticket(intent, number):
    chance, kind = random.Random(f"{intent} {number}"), kind_of(intent, number)
    topic, other = chance.sample(sorted(QUEUES), 2)
    opening = chance.choice(OPENINGS[intent]).format(topic if kind in "pa" else "thing we discussed")
    sentences = [f"{chance.choice(CUSTOMERS)}, account {chance.randrange(10**9)}: {opening}"]
    sentences += chance.sample(DETAILS, {"lookup": 0, "troubleshoot": 4}.get(intent, 2))
    sentences += {"b": [f"I mean the {topic}"], "a": [f"The {other} is fine"]}.get(kind, [])
    text = ". ".join([*sentences, f"Reference {chance.getrandbits(48):x}."])
    return {"id": f"{intent}-{number:03}", "intent": intent, "text": text, "queue": QUEUES[topic]}


def archived():
    """Two turns of the pattern, so that the lookups stay as hard as they were. Anchors are never archived."""
    lines = (HERE / "study.anchors.lock").read_text().splitlines()[1:]
    anchors, wanted = {json.loads(line)["id"] for line in lines}, Counter(PATTERNS["lookup"] * 2)
    for number in range(160):
        if f"lookup-{number:03}" not in anchors and wanted[kind_of("lookup", number)]:
            wanted[kind_of("lookup", number)] -= 1
            yield f"lookup-{number:03}"


def export(week):
    sizes = {"lookup": 160, "troubleshoot": 60 if week == 1 else 100, "dispute": 68, "legal": 12}
    gone = set() if week == 1 else set(archived())
    tickets = [ticket(intent, number) for intent, size in sizes.items() for number in range(size)]
    with (HERE / "export.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, tickets[0])
        writer.writeheader()
        writer.writerows(one for one in tickets if one["id"] not in gone)


if __name__ == "__main__":
    export(int(sys.argv[1]))
