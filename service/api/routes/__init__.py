"""The HTTP routes, with one router for each resource."""
