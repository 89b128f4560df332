"""One story of a run, told as HTML, as Markdown, in the terminal and as matplotlib figures."""
