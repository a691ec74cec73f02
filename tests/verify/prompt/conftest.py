import pytest

from passgate.plugins.extractors.markdown import extract
from passgate.plugins.languages.python import Python
from passgate.verify.prompt.conversation_reader import ConversationReader


@pytest.fixture(scope="session")
def reader():
    return ConversationReader({"python": Python()}, [extract])
