"""Bytes to messages: mail, HTML, JSON, lines, tables and archives."""
