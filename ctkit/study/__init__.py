"""What Makefile studies call: their plan, their jobs, and their templates."""
