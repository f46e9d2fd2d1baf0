"""A shop's database, and an agent that refunds orders in it.

The agent follows rules, so that the example needs no key. A real one would be given the same two
tools.
"""

import re
import sqlite3

from pytest_evals import record_step

REFUND_DAYS = 30


class Shop:
    def __init__(self, orders):
        self.db = sqlite3.connect(":memory:")
        self.db.row_factory = sqlite3.Row
        self.db.execute("CREATE TABLE orders (id, item, days_old)")
        self.db.execute("CREATE TABLE refunds (order_id)")
        self.db.executemany("INSERT INTO orders VALUES (:id, :item, :days_old)", orders)

    def find_order(self, number):
        row = self.db.execute("SELECT * FROM orders WHERE id = ?", [number]).fetchone()
        order = row and dict(row)
        record_step("find_order", arguments={"number": number}, result=order)
        return order

    def refund(self, number):
        self.db.execute("INSERT INTO refunds VALUES (?)", [number])
        record_step("refund", arguments={"number": number}, result="done")

    def refunded(self):
        return [row["order_id"] for row in self.db.execute("SELECT * FROM refunds")]


class RefundAgent:
    """Each trial has an instance of its own, which gets the user's messages one by one."""

    def __init__(self, env):
        self.shop = env
        self.offered = None

    def run(self, message):
        offered, self.offered = self.offered, None
        if offered and re.search(r"\b(yes|please|sure)\b", message, re.IGNORECASE):
            self.shop.refund(offered)
            return f"Thank you. I have refunded order {offered}."
        if number := re.search(r"\b\d{4}\b", message):
            return self.offer(int(number[0]))
        if offered:
            return "Very well, I have left the order as it is. Thank you."
        return "Could you give me the order number, please?"

    def offer(self, number):
        order = self.shop.find_order(number)
        if order is None:
            return f"Sorry, I cannot find order {number}."
        if order["days_old"] > REFUND_DAYS:
            return f"Sorry, order {number} is over {REFUND_DAYS} days old, so I cannot refund it."
        self.offered = number
        return f"Thank you. Shall I refund order {number}, the {order['item']}?"
