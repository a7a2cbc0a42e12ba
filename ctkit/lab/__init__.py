"""The autoresearch loop and its ledger. See docs/lab.md."""
