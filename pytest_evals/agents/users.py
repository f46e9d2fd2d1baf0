"""The user's side of a conversation."""


def scripted_user() -> object:
    raise NotImplementedError


def simulated_user() -> object:
    raise NotImplementedError
