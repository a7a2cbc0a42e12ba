"""Writing images and scans in outside formats: one module a format.

What a format has no field for is stored as one JSON text: in the array `ctkit`, in ImageJ's Info,
in a NIfTI comment, or in DICOM's private group 0071. It holds the ids, groups, window, pixel size,
water, geometry and caveats, and up to a million values of /per_case. The history, the hashes, and a
solver's name and run are not exported.
"""
