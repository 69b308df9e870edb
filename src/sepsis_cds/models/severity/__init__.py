"""The 0-10 severity index: how sick a patient is, and which way they are going."""
