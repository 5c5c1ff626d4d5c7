"""The command line. Each command is a module with `add_parser(subparsers)` and `run(args)`."""
