"""The one tool that a router may use."""


def look_up_account(account: int) -> dict:
    """Finds the plan of a customer's account.

    Args:
        account: The account's number.
    """
    if not 100 <= account <= 999:
        raise KeyError(f"there is no account {account}")
    return {"account": account, "plan": "enterprise" if account % 4 == 0 else "standard"}
