"""Outside coding programs as agents: one runner, and a small file for each program."""
