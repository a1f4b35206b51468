"""Texture synthesis by graph cuts (Kwatra et al. 2003), for filling, healing, tiling and growing.

`plan` chooses patches on low-resolution guide images, and `composite` copies their pixels at full size.
"""
