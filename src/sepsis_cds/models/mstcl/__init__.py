"""MSTCL: a small causal transformer over six vital signs."""
