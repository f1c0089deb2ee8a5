"""A small language for writing vector code as LLVM IR, and the means to compile and load it."""
