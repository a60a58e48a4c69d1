"""`python -m mincepie` is the `mincepie` command."""

from mincepie import launcher

launcher.main()
