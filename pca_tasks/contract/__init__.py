"""Which rows pass: the checks that every run makes, and those of the user's pandera contract."""
