"""`python -m unified_ops` is `unified-ops`."""

from unified_ops.cli import main

main()
