"""Image files and colour spaces: codecs, headers, sRGB, and arrays of stored values."""
