from passgate.metering.energy.peers import Peers


def test_the_oldest_process_takes_over_the_writing_even_if_a_newcomer_asks_first(tmp_path):
    writer, survivor = Peers(tmp_path), Peers(tmp_path)
    assert (writer.is_writer(), survivor.is_writer()) == (True, False)
    writer.close()
    newcomer = Peers(tmp_path)
    for each in (newcomer, survivor):
        list(each.updates(0))
    assert (newcomer.is_writer(), survivor.is_writer()) == (False, True)
    survivor.close()
    list(newcomer.updates(0))
    assert newcomer.is_writer()
    newcomer.close()
