"""From events to messages that a receiver has accepted."""
