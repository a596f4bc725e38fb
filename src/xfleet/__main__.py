from xfleet.cli import main

raise SystemExit(main())
