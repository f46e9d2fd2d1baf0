"""Scoring each reply of a conversation."""


def every_reply() -> object:
    raise NotImplementedError
