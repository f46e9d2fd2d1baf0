"""LangChain retrievers, alone and inside each other in the ways that real ones are."""

import asyncio

from langchain_core.callbacks import CallbackManager
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever


def found(query):
    """What `Pages` finds, as a step holds it."""
    return [{"id": f"{query}/{rank}", "text": f"Page {rank} on {query}"} for rank in (1, 2)]


class Pages(BaseRetriever):
    has_ids: bool = True

    def _get_relevant_documents(self, query, *, run_manager):
        if query == "broken":
            raise ValueError("The index is gone.")
        return [
            Document(page["text"], id=page["id"] if self.has_ids else None) for page in found(query)
        ]


class Reversing(BaseRetriever):
    """A reranker. Those that users write seldom pass their callbacks on."""

    inner: BaseRetriever
    passes_callbacks: bool = False

    def _get_relevant_documents(self, query, *, run_manager):
        config = {"callbacks": run_manager.get_child()} if self.passes_callbacks else None
        return self.inner.invoke(query, config)[::-1]


class Ensemble(Reversing):
    """Like EnsembleRetriever, it overrides `invoke` and fires the callbacks itself."""

    passes_callbacks: bool = True

    def invoke(self, input, config=None, **options):
        manager = CallbackManager.configure((config or {}).get("callbacks"))
        run = manager.on_retriever_start(None, input)
        documents = self._get_relevant_documents(input, run_manager=run)
        run.on_retriever_end(documents)
        return documents


class Hanging(Pages):
    async def _aget_relevant_documents(self, query, *, run_manager):
        await asyncio.Event().wait()


class SyncOnly(Pages):
    async def _aget_relevant_documents(self, query, *, run_manager):
        raise NotImplementedError("This index has no async client.")
