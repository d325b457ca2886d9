"""The sandbox providers that come with Bulkhead. docs/reference/plugins.md has their protocol."""
