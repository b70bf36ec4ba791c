"""The other programs. Each module but `tuned` and `chat_mock` runs in a process of its own."""
