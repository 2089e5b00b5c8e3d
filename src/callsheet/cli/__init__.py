"""The `callsheet` command."""

from callsheet.cli.app import app


def main() -> None:
    """Run the command line. It takes over the process's standard streams and ends by exiting."""
    app(prog_name="callsheet", windows_expand_args=False)  # a "?" in a prompt is no wildcard
