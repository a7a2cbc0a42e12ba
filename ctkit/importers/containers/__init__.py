"""File formats that hold plain arrays: one module a format."""
