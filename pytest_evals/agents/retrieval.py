"""`record_retrieval`: what a trial retrieved."""

from pytest_evals.agents.documents import read_documents
from pytest_evals.agents.recording import current_recording
from pytest_evals.store.records import Step


def record_retrieval(documents: object, *, query: str | None = None) -> None:
    """Record what the running case retrieved, best first. Outside an eval it does nothing.

        record_retrieval([{"id": page.id, "text": page.body} for page in pages], query=question)

    A document may also be a LangChain document, a bare id or a bare text. Ranking scorers need
    ids, and `faithfulness` needs texts. A bare string always serves as an id, and as a text too
    if it has more than one word. An empty list records that nothing was found.

    What is recorded here takes the place of any retrieval that was seen unasked, so a list can be
    recorded after it has been reranked.
    """
    if (recording := current_recording("record_retrieval")) is None:
        return
    step: Step = {"type": "retrieval", "documents": read_documents(documents), "recorded": True}
    if query is not None:
        step["query"] = query
    recording.add_step(step)
