"""A small language for writing vector code as LLVM IR."""
