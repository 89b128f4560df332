"""What a run leaves behind: run folders and their commit, the files in them, and the sinks for scores."""
