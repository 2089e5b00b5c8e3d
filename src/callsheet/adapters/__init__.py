"""A `Toolbox` as the tools of another framework's agent. Import the module of your framework."""
