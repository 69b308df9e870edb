"""Reading the audit log back: exports, recomputed scores and a site's history."""
