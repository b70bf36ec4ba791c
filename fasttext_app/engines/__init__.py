"""The engines that take gradient steps, behind the one interface in `interface.py`."""
