from passgate.verify.turns.shell_commands import script_writes


def test_only_the_start_of_a_huge_script_is_read():
    assert script_writes("ls;" * 1_000_000) is None
    assert script_writes("cat > a.py <<END\n" + "x\n" * 1_000_000 + "END") is True
