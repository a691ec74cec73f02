import socket

import pytest

from passgate.proxy.peer_user import is_owner


@pytest.mark.parametrize("ours", [True, False])
def test_a_connection_counts_only_while_its_process_holds_it(ours):
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection(server.getsockname())
        accepted, address = server.accept()
        with accepted, client:
            if not ours:
                client.close()
            assert is_owner(address, server.getsockname()) == ours
