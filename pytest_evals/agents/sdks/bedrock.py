"""The response of Amazon Bedrock's `converse`, which boto3 gives as a dict."""

from pytest_evals.agents.run import AgentRun
from pytest_evals.agents.sdks.conversation import read_message
from pytest_evals.agents.shapes import declares, field, tag

MODULES = ("botocore",)


def read(value: object) -> AgentRun | None:
    if (reason := tag(value, "stopReason")) is None:
        return None
    message = field(field(value, "output"), "message")
    if tag(message, "role") != "assistant" or not declares(value, "usage"):
        return None
    return read_message(message, reason, field(value, "usage"))
