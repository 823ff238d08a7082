"""The tools that agents get, by gate, and the MCP server that offers them."""
