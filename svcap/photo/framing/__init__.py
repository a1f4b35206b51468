"""From a `Photo` to a `Capture`: finding the sample in the frame, and rectifying it."""
