"""A plain folder or a Maildir as a source."""
