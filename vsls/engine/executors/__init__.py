"""Where jobs run. interface.py says what the loop asks of each."""
