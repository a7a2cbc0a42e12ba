"""Fitting a scan's geometry to its measurements. See docs/calibrate.md."""
