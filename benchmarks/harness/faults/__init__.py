"""The faults: the tools, the scripted model, and what is made of their traces."""
