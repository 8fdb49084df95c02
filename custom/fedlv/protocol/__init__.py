"""Every message between the server and a site, typed and versioned."""
