"""Sepsis early warning for ICU patients, served through CDS Hooks."""
