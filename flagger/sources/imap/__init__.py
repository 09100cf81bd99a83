"""An IMAP account as a source: its new mail, and what its owner moves into and out of Junk."""
