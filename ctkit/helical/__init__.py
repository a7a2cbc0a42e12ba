"""Helical scans in DICOM-CT-PD, and their rebinning to fan beams. See docs/helical.md."""
