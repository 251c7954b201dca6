"""The two commands: arguments, exit codes and progress."""
