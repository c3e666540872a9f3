"""The Ascend backend's Python side: ACLNN kernels, and what is known of the installed CANN."""
