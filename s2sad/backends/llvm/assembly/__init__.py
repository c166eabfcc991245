"""A thin way to write LLVM text, and to turn it into callable code. It knows nothing of the IR."""
