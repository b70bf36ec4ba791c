"""Prepared folders: TFRecord shards of ids, and the files that describe them."""
