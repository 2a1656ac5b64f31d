"""`SdkLayout`: a layout given by calls in Python, which is written out as CSL and compiled as any other."""
