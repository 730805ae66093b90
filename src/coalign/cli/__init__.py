"""The `coalign` command. Heavy packages are imported only once the arguments have been checked."""
