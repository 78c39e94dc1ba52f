"""One reader for each program's annotation files. Each accounts for every shape it meets."""
