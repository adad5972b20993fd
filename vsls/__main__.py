from vsls.cli.main import main

main()
