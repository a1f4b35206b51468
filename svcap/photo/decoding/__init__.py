"""From a photo's file to a `Photo`: linear pixels, upright, with what EXIF says of the lens."""
