"""fastText's file formats: `.bin`, `.ftz` and `.vec`."""
