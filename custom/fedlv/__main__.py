from fedlv.cli.main import main

main()
