"""Hugging Face architectures that the stacked engine runs straight from their files."""
