from deformstruct_jax.cli.main import main

raise SystemExit(main())
