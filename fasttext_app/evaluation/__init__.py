"""How well a model's predictions match known labels."""
