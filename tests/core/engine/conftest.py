from tests.support.shared_proxy import proxy, upstream

__all__ = ["proxy", "upstream"]
