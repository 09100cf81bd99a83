"""The entrances that answer clients: the spamd protocol, HTTP and the review page."""
