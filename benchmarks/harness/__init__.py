"""What compare.py and faults.py are made of."""
