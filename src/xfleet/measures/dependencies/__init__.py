"""What waits for what on one host, in a sample of its steps. docs/what-if.md has the rules."""
