"""`python -m fairseq_ensemble`, which is how torchrun starts a module."""

import sys

from .cli.main import main

sys.exit(main())
