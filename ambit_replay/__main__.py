from ambit_replay.cli.main import main

main()
