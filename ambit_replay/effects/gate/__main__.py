from .serving import main

raise SystemExit(main())
