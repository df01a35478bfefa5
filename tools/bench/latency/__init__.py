"""Times each call of a streaming model in a C++ host, built on modelrun and on libtorch."""
