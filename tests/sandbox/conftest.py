import pytest


@pytest.fixture(scope="module", params=["docker", "bubblewrap"])
def kind(request):
    return request.param
