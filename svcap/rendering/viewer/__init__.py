"""`viewer.html`: one page that holds a material and relights it, offline. `page` puts it together."""
