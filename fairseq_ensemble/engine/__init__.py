"""An ensemble at work: its spec, which is checked before any weights load, and the engine that runs it."""
