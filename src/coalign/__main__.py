from coalign.cli.app import main

main()
