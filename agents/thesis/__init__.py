"""The papers' own methods that no default uses."""
