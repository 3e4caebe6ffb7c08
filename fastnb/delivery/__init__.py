"""Mail delivery front ends: a pipe filter, and a server for the spamd protocol."""
