from passgate.cli import main

main()
