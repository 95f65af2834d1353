"""The HTTP layer: the FastAPI application, its middleware and routes, and request parsing and validation."""
