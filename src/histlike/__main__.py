from histlike.cli.app import main

main()
