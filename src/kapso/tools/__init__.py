"""This package holds the tools that agents get, and the MCP server that offers them."""
