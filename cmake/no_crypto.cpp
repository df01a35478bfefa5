// Stands in for OpenSSL in the copy of libzip that an installation carries; see scripts/bundle.py. libzip wants it for
// archives with a password, which modelrun never gives, and for the names of its temporary files.

#include <sys/random.h>

extern "C" {

/// RAND_bytes().
[[gnu::visibility("default")]] int modelrun_random_bytes(unsigned char* bytes, int count) {
  return getrandom(bytes, count, 0) == count ? 1 : 0;
}

/// Every other function. Zero is how each of them fails.
[[gnu::visibility("default")]] long modelrun_no_crypto() { return 0; }
}
