"""The service: hooks, census, store, pages and command line."""
