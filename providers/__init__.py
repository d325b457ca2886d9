"""The sandbox providers that come with Bulkhead. docs/plugins.md has the protocol they speak."""
