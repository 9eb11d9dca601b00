"""What ``connfit inspect`` guesses about a file. Loading never uses any of it."""
