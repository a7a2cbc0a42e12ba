"""Where `lab run` gets its changes."""
