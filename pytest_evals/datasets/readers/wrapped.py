"""Finding the rows of a JSON or YAML file that is one mapping, such as `{"cases": [...]}`."""

from pytest_evals.datasets.readers.file import DataFile, Row

_USUAL_NAMES = ("cases", "data", "examples", "items", "questions", "records", "rows", "tests")


def name_of_rows(file: DataFile, document: Row) -> str:
    """The field that holds the rows: a list under a usual name, or the only list of mappings."""
    lists = [name for name, value in document.items() if isinstance(value, list)]
    named = [name for name in lists if len(document) == 1 or name.lower() in _USUAL_NAMES]
    if len(named) == 1:
        return named[0]
    of_mappings = [name for name in lists if any(isinstance(one, dict) for one in document[name])]
    if not named and len(of_mappings) == 1 and not _has_another_purpose(of_mappings[0], document):
        return of_mappings[0]
    raise file.error(
        "the file is one mapping, and it is not clear where its rows are. Make the file a "
        "list of rows, or keep them in one list called 'cases'.",
        line=1,
    )


def _has_another_purpose(name: str, document: Row) -> bool:
    """Whether a mapping's only list of mappings may be something other than its rows."""
    for key, value in document.items():
        # A mapping that is itself one case may have a list of its own, such as its documents.
        if key.lower() in ("input", "question"):
            return True
        # A configuration has lists of settings, beside `tests: file://tests.csv`.
        if key.lower() in _USUAL_NAMES and isinstance(value, str):
            return True
    return name.lower() == "messages" or all(map(_is_chat_message, document[name]))


def _is_chat_message(item: object) -> bool:
    return isinstance(item, dict) and "role" in item and "content" in item
