"""Writing images and scans in outside formats: one module a format."""
