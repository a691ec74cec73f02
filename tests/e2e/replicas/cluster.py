from concurrent.futures import ThreadPoolExecutor

from tests.support.proxy import Proxy


def replica(folder, config, *arguments, **env):
    """Like one on a machine of its own, it has no file in common with another."""
    folder.mkdir(exist_ok=True)
    return Proxy(folder, config, arguments, env={"PASSGATE_SPOOL": str(folder / "spool"), **env})


def pair(stack, folder, config):
    """Both start at once, and so both try to make the tables."""
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda name: stack.enter_context(replica(folder / name, config)), "ab"))


def spooled(proxy):
    return list((proxy.folder / "spool").rglob("*.jsonl"))
