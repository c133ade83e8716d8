// The stage as a library for the host; see `host.py`.
#include "host.h"
#include "stage.cu"

extern "C" void run(const char* name, unsigned first, unsigned stop, unsigned threads,
                    const Arguments* given) {
  for (blockIdx.x = first; blockIdx.x < stop; blockIdx.x++) {
    if (std::strcmp(name, "fold") == 0) {  // its threads never meet, so each can run to its end
      for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++) fold(*given);
      continue;
    }
    // A GPU leaves anything in shared memory. These NaNs spoil a result that reads it unwritten.
    std::memset(&shared, 0xff, sizeof shared);
    run_block(threads, [&] { sweep(*given); });
  }
}
