from xfleet.cli._process import main

main()
