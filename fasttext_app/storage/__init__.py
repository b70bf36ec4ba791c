"""Listing, opening and replacing files, on a disk or on any store that fsspec knows."""
