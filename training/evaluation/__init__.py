"""Metrics, evaluation protocols, reference OCR engines and reports."""
