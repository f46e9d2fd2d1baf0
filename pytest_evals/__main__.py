import sys

from pytest_evals.cli.main import main

sys.exit(main())
