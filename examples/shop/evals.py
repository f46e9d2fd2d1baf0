from contextlib import closing

from customer import customer
from shop import RefundAgent, Shop

from pytest_evals import Eval, every_reply, regex_match, simulated_user


def fresh_shop(case):
    shop = Shop(case.orders)
    with closing(shop.db):
        yield shop


def right_refunds(expected, env):
    return env.refunded() == expected


class Refunds(Eval):
    """Does the database end up as it should, and is every reply polite?"""

    class Meta:
        dataset = "tasks.jsonl"
        input_field = "goal"
        expected_field = "refunds"
        case_id_field = "id"
        target = RefundAgent
        environment = fresh_shop
        user = simulated_user(customer, max_turns=6)
        scorers = {
            "refunds": right_refunds,
            "polite": every_reply(regex_match("Thank you|Sorry|please")),
        }
        threshold = {"refunds": 1, "polite": 1}
        concurrency = 4
