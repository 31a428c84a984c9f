"""One module for each command, named after it and holding a function `command` that returns the exit code."""
