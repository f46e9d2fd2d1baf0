import sys

from pytest_evals.cli import main

sys.exit(main())
