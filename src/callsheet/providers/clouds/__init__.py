"""AWS, Google Cloud and Azure: their addresses and credential chains.

A cloud's own library finds and refreshes the credentials. Each is an extra, imported on use.
"""
