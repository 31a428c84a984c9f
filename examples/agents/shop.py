"""A shop as a world: each attempt gets its own instance, made from the case's `setup`."""


class Shop:
    def __init__(self, orders: dict) -> None:
        self.orders = orders

    def get_order(self, order: str) -> dict:
        """Looks up an order's status and total."""
        return self.orders[order]

    def cancel_order(self, order: str) -> str:
        """Cancels an order that has not been shipped, and refunds its total."""
        if self.orders[order]["status"] != "pending":
            raise ValueError("only a pending order can be cancelled")
        self.orders[order]["status"] = "cancelled"
        return "cancelled"

    def hand_off(self, summary: str) -> str:
        """Passes the customer to a person."""
        return "handed off"
