"""What a member is, and the adapters that run each kind."""
