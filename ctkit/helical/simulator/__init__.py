"""Writes DICOM-CT-PD. It is the check on `rebin`, so the two share no code."""
