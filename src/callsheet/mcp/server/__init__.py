"""The MCP server, which publishes Python tools and guards other servers. It needs the `mcp` extra.

A **host** is the program that connects, such as an editor. A **client** is a host under one name,
across its connections, and has one run. An **upstream** is a server behind the guard.

Read `service.py`, which answers each method, and then `clients.py`, which takes a call through the
gate. `exchange.py` puts questions to a host, whichever revision of the protocol it speaks.
"""
