"""Two scripted stand-ins for models. Each sees only the text of a ticket."""

import os
import re

QUEUES = {"invoice": "billing", "parcel": "shipping", "password": "accounts", "dashboard": "product"}


def queues_in(text):
    return [QUEUES[word] for word in re.findall(r"\w+", text) if word in QUEUES] or ["unsure"]


def quick(ticket):
    """Reads the first sentence."""
    return queues_in(ticket.split(". ")[0])[0]


def thorough(ticket):
    """Reads to the end. DEGRADED plays a vendor that changes the model behind an unchanged name."""
    return queues_in(ticket.replace("dashboard", "") if os.environ.get("DEGRADED") else ticket)[-1]
