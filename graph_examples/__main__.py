"""python -m graph_examples COMMAND"""

from graph_examples.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
