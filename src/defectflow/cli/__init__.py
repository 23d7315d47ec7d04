"""The command line: parse, call, print. Heavy imports stay inside each command."""
