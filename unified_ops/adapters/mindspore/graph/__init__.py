"""All that MindSpore's graph compilers need to run and differentiate an op."""
