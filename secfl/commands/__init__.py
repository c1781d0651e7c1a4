"""One file a subcommand. Each imports its work when it runs, so that help and errors are quick."""
