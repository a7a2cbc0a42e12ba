"""Undoing a real scanner's faults: rings and beam hardening."""
